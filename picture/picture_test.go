package picture_test

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/picture"
)

func Example() {
	photo, err := picture.Open("testdata/turn6.jpg") // stored on its side
	if err != nil {
		panic(err)
	}
	fmt.Println(photo.Bounds(), picture.Resize(photo, image.Pt(5, 7), picture.Bicubic).Bounds())
	// Output: (0,0)-(10,14) (0,0)-(5,7)
}

func colours(m *image.RGBA) *kiln.Tensor {
	return kiln.FromSlice(m.Pix, m.Rect.Dy(), m.Rect.Dx(), 4).Slice(2, 0, 3)
}

func plain(t *testing.T) *image.RGBA {
	m, err := picture.Open("testdata/plain.png")
	golden.Must(t, err)
	return m
}

func TestFilesAreReadAsByPillow(t *testing.T) {
	for name, want := range golden.Read(t, "testdata/expected.safetensors").Under("file.") {
		got, err := picture.Open("testdata/" + name)
		golden.Must(t, err)
		if strings.HasSuffix(name, ".jpg") { // whose standard lets decoders round in their own ways
			tensortest.CloseEach(t, name, colours(got), want, 3.0/255, 255)
		} else {
			tensortest.Identical(t, name, colours(got), want)
		}
	}
}

func TestResizingGivesPillowsBytes(t *testing.T) {
	for name, want := range golden.Read(t, "testdata/expected.safetensors").Under("resized.") {
		var filter picture.Filter
		var size image.Point
		_, err := fmt.Sscan(name, &filter, &size.X, &size.Y)
		golden.Must(t, err)
		whole := picture.Resize(plain(t), size, filter)
		tensortest.Identical(t, name, colours(whole), want)

		for _, part := range []image.Rectangle{image.Rect(2, 3, 5, 6), image.Rect(-2, -3, 50, 50), image.Rect(0, -9, 2, -4), image.Rect(60, 60, 62, 62)} {
			cut := image.NewRGBA(image.Rectangle{Max: part.Size()})
			draw.Draw(cut, cut.Rect, whole, part.Min, draw.Src)
			tensortest.Identical(t, fmt.Sprint(name, part), colours(picture.ResizeAndCrop(plain(t), size, part, filter)), colours(cut))
		}
	}
}

func TestAnyKindOfImageMayHaveItsCornerAnywhere(t *testing.T) {
	box, orange := image.Rect(-3, 5, 4, 9), color.RGBA{200, 100, 0, 255}
	for _, m := range []draw.Image{image.NewRGBA(box), image.NewNRGBA(box), image.NewNRGBA64(box), image.NewGray(box), image.NewGray16(box), image.NewCMYK(box)} {
		m.Set(-1, 6, orange)
		if got, want := picture.RGB(m).At(2, 1), color.RGBAModel.Convert(m.At(-1, 6)); got != want {
			t.Errorf("%T: got %v, want %v", m, got, want)
		}
	}
	whole := plain(t)
	if part := picture.RGB(whole.SubImage(image.Rect(3, 4, 9, 9))); part.At(2, 1) != whole.At(5, 5) {
		t.Errorf("a part has %v where the whole has %v", part.At(2, 1), whole.At(5, 5))
	}
	halved := image.NewYCbCr(image.Rect(0, 0, 8, 8), image.YCbCrSubsampleRatio420)
	if got := picture.RGB(halved.SubImage(image.Rect(1, 3, 8, 8))).At(6, 4); got != color.RGBAModel.Convert(halved.At(7, 7)) {
		t.Errorf("a part with halved chroma has %v", got)
	}
}

func TestBadFilesAreErrors(t *testing.T) {
	jpeg, err := os.ReadFile("testdata/turn6.jpg")
	golden.Must(t, err)
	var thin bytes.Buffer
	golden.Must(t, png.Encode(&thin, image.NewGray(image.Rect(0, 0, 1, 1<<16+1))))
	for phrase, data := range map[string][]byte{
		"is 1x65537":             thin.Bytes(),
		"not a JPEG":             []byte("hello"),
		"cannot decode the jpeg": jpeg[:len(jpeg)-30],
		"is 65535x65535":         []byte("GIF89a\xff\xff\xff\xff\x00\x00\x00"),
		"is 0x0":                 []byte("GIF89a\x00\x00\x00\x00\x00\x00\x00"),
	} {
		_, err := picture.Decode(bytes.NewReader(data))
		golden.Fails(t, err, phrase)
	}
	m, err := picture.Decode(bytes.NewReader(bytes.Replace(jpeg, []byte("MM\x00*\x00\x00\x00\x08"), []byte("MM\x00*\xff\xff\xff\xff"), 1)))
	if err != nil || m.Rect.Dx() != 14 {
		t.Errorf("with damaged metadata, the picture is not as it was stored: %v", err)
	}
}
