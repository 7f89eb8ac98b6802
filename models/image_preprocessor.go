package models

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"math"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/picture"
)

// PreprocessorFile is the file of a model's folder that describes its [Preprocessor].
const PreprocessorFile = "preprocessor_config.json"

// A Preprocessor makes pictures of any size and colours into the input of a network.
type Preprocessor struct {
	Side int // of the square that a picture becomes
	// Shorter is the length that a picture's shorter side is resized to, before the square is cut from
	// the middle. With zero the whole picture is squeezed into the square.
	Shorter int
	Filter  picture.Filter

	// A byte of red, green or blue becomes (byte·Scale - Mean) / Deviation.
	Scale           float64
	Mean, Deviation [3]float64
}

// Validate reports why p cannot be applied.
func (p Preprocessor) Validate() error {
	const longestSide = 1 << 13
	if err := checkSizes(boundedSize{"size", p.Side, 1, longestSide}, boundedSize{"size/crop_pct", p.Shorter, 0, math.MaxInt32}); err != nil {
		return err
	}
	switch {
	case !p.Filter.Valid():
		return fmt.Errorf("resample = %d is not supported", p.Filter)
	case p.Scale == 0 || slices.Contains(p.Deviation[:], 0):
		return fmt.Errorf("rescale_factor is %v and image_std %v, but neither can be zero", p.Scale, p.Deviation)
	}
	return nil
}

// Apply returns pictures as F32 [N, 3, Side, Side]. It panics if p is invalid, or a picture fails
// [picture.CheckSize].
func (p Preprocessor) Apply(pictures ...image.Image) *kiln.Tensor {
	if err := errors.Join(p.Validate(), checkPictures(pictures)); err != nil {
		panic(kiln.Errorf("Preprocessor.Apply", "%v", err))
	}
	return p.normalised(p.pixels(pictures))
}

func checkPictures(pictures []image.Image) error {
	for i, m := range pictures {
		if m == nil || m.Bounds().Empty() {
			return fmt.Errorf("picture %d has no pixels", i)
		} else if err := picture.CheckSize(m.Bounds().Size()); err != nil {
			return fmt.Errorf("picture %d: %w", i, err)
		}
	}
	return nil
}

// pixels returns the squares as U8 [N, Side, Side, 4].
func (p Preprocessor) pixels(pictures []image.Image) *kiln.Tensor {
	size := p.Side * p.Side * 4
	data := make([]uint8, len(pictures)*size)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, m := range pictures {
		group.Go(func() error {
			copy(data[i*size:], p.square(m).Pix)
			return nil
		})
	}
	_ = group.Wait() // nothing fails
	return kiln.FromSlice(data, len(pictures), p.Side, p.Side, 4)
}

func (p Preprocessor) square(m image.Image) *image.RGBA {
	square := image.Rect(0, 0, p.Side, p.Side)
	if p.Shorter == 0 {
		return picture.Resize(m, square.Size(), p.Filter)
	}
	size := m.Bounds().Size()
	size = size.Mul(p.Shorter).Div(min(size.X, size.Y))
	return picture.ResizeAndCrop(m, size, square.Add(image.Pt((size.X-p.Side)>>1, (size.Y-p.Side)>>1)), p.Filter)
}

func (p Preprocessor) normalised(pixels *kiln.Tensor) *kiln.Tensor {
	perChannel := func(v [3]float64) *kiln.Tensor {
		return kiln.FromSlice([]float32{float32(v[0]), float32(v[1]), float32(v[2])}, 3)
	}
	return pixels.Slice(3, 0, 3).Cast(kiln.F32).Mul(p.Scale).Sub(perChannel(p.Mean)).Div(perChannel(p.Deviation)).MoveAxis(3, 1)
}

// UnmarshalJSON reads the preprocessor_config.json of a ResNet, which transformers gives the image
// processor of ConvNeXt. An option that Kiln does not implement is an error.
func (p *Preprocessor) UnmarshalJSON(text []byte) error {
	const uncroppedSide = 384 // and above
	*p = Preprocessor{Side: uncroppedSide, Filter: picture.Bicubic, Scale: 1.0 / 255}
	mean, deviation := oneOrMore[float64]{0.5}, oneOrMore[float64]{0.5}
	rescale, normalise, kept, kinds := true, true, 0.875, [2]string{}
	if err := (schema{
		"image_processor_type": &kinds[0], "feature_extractor_type": &kinds[1],
		"do_resize": only{true}, "size": (*shortestEdge)(&p.Side), "crop_pct": &kept, "resample": &p.Filter,
		"default_to_square": only{false}, "do_center_crop": only{false}, "do_pad": only{false},
		"do_rescale": &rescale, "rescale_factor": &p.Scale,
		"do_normalize": &normalise, "image_mean": &mean, "image_std": &deviation,
	}).ignoring("crop_size", "data_format", "device", "disable_grouping", "do_convert_rgb", "processor_class", "return_tensors").
		decodeTransformers(withoutNulls(text)); err != nil {
		return err
	}
	if kind := cmp.Or(kinds[0], kinds[1], "ConvNext"); !strings.HasPrefix(kind, "ConvNext") {
		return fmt.Errorf("the image processor %.80q is not supported", kind)
	}
	if !(kept >= 1e-3 && kept <= 1) {
		return fmt.Errorf("crop_pct is %v, but must be from 0.001 to 1", kept)
	} else if p.Side < uncroppedSide {
		p.Shorter = int(float64(p.Side) / kept)
	}
	if !rescale {
		p.Scale = 1
	}
	if !normalise {
		mean, deviation = oneOrMore[float64]{0}, oneOrMore[float64]{1}
	}
	if len(mean) != 1 && len(mean) != 3 || len(deviation) != 1 && len(deviation) != 3 {
		return fmt.Errorf("image_mean has %d numbers and image_std %d, but each needs one or three", len(mean), len(deviation))
	}
	p.Mean, p.Deviation = [3]float64(slices.Repeat(mean, 3)), [3]float64(slices.Repeat(deviation, 3))
	return p.Validate()
}

// A shortestEdge is written as a number, or as an object with that one key.
type shortestEdge int

func (e *shortestEdge) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, (*int)(e)) == nil {
		return nil
	}
	return schema{"shortest_edge": (*int)(e)}.decode(text)
}
