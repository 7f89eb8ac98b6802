package models_test

import (
	"context"
	"encoding/json"
	"fmt"
	"image"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/peertest"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/picture"
)

const basicResNet, bottleneckResNet, plainPicture = "testdata/resnet-basic", "testdata/resnet-bottleneck", "../picture/testdata/plain.png"

func ExamplePreprocessor() {
	classifier, err := models.LoadImageClassifier(context.Background(), "testdata/resnet-basic", models.LoadOptions{})
	if err != nil {
		panic(err)
	}
	images := classifier.Preprocessor().Apply(image.NewGray(image.Rect(0, 0, 640, 480)))
	fmt.Println(images.Shape(), classifier.Model().Features(kiln.NewScope(0), images).Shape())
	// Output: [1 3 15 15] [1 5]
}

// widePictureAndTall returns the pictures of scripts/encoder_vectors.py.
func widePictureAndTall(t *testing.T) []image.Image {
	wide, err := picture.Open(plainPicture)
	golden.Must(t, err)
	tall := image.NewNRGBA(image.Rect(0, 0, wide.Rect.Dy(), wide.Rect.Dx()))
	for i := range len(wide.Pix) / 4 {
		x, y := i%wide.Rect.Dx(), i/wide.Rect.Dx()
		tall.Set(y, x, wide.At(x, y))
	}
	return []image.Image{wide, tall}
}

func TestResNetMatchesTransformers(t *testing.T) {
	golden.EachPrecision(t, func(t *testing.T, d *kiln.Device, dtype kiln.DType, tolerance float64) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		for _, folder := range []string{basicResNet, bottleneckResNet} {
			m, err := models.LoadResNet(t.Context(), folder, models.LoadOptions{DType: dtype, Device: d})
			golden.Must(t, err)
			want, s := expectedOf(t, folder), kiln.NewScope(0)
			tensortest.Close(t, "the logits", m.Forward(s, want["images"]), want["logits"], tolerance)
			loss, grads := s.WithTraining(true).Grad(nn.Params(m).Vars(), func(s *kiln.Scope) *kiln.Tensor {
				return nn.CrossEntropy(m.Forward(s, want["images"]), kiln.FromSlice([]int32{2, 0}, 2)).Mean()
			})
			tensortest.Close(t, "the loss in training", loss, want["loss"], tolerance)
			gradientsMatch(t, nn.Params(m), grads, want, tolerance)
		}
	})
}

func TestStandardResNetsHaveTheirSizes(t *testing.T) {
	for layers, want := range map[int]int{18: 11_689_512, 34: 21_797_672, 50: 25_557_032, 101: 44_549_160, 152: 60_192_808} {
		if got := nn.Params(models.NewResNet(kiln.BlankScope(), models.DefaultResNetConfig(layers, 1000))).Size(); got != want {
			t.Errorf("ResNet-%d has %d weights, want %d", layers, got, want)
		}
	}
}

func TestClassifierMatchesTransformers(t *testing.T) {
	want, pictures := expectedOf(t, basicResNet), widePictureAndTall(t)
	for dtype, tolerance := range map[kiln.DType]float64{kiln.F32: 2e-5, kiln.BF16: 0.03} {
		c, err := models.LoadImageClassifier(t.Context(), basicResNet, models.LoadOptions{DType: dtype})
		golden.Must(t, err)
		tensortest.Close(t, "the images", c.Preprocessor().Apply(pictures...), want["images"], 1e-6)
		all, err := c.Classify(t.Context(), slices.Repeat(pictures, 5)[:9]...)
		golden.Must(t, err)
		got := make([]float64, 9*3)
		for i, predictions := range all {
			for rank, p := range predictions {
				if got[3*i+p.Class] = p.Probability; p.Label != []string{"cat", "dog", "fox"}[p.Class] || p.Probability > predictions[max(rank-1, 0)].Probability {
					t.Errorf("picture %d has the predictions %v", i, predictions)
				}
			}
		}
		tensortest.Close(t, "the probabilities", kiln.FromSlice(got, 9, 3), want["logits"].Softmax(1).Tile(5, 1).Slice(0, 0, 9), tolerance)

		_, err = c.Classify(t.Context(), image.NewGray(image.Rect(0, 0, 1, 1<<16)), image.NewGray(image.Rect(0, 0, 1, 1)))
		golden.Must(t, err)
		_, err = c.Classify(t.Context(), pictures[0], &image.Gray{})
		golden.Fails(t, err, "picture 1 has no pixels")
		_, err = c.Classify(t.Context(), image.White) // which is endless
		golden.Fails(t, err, "picture 0", "at most 65536 along a side")
	}

	c, err := models.LoadImageClassifier(t.Context(), edited(t, basicResNet, [3]string{"config.json", "{", `{"problem_type": "multi_label_classification",`}), models.LoadOptions{})
	golden.Must(t, err)
	all, err := c.Classify(t.Context(), pictures[0])
	golden.Must(t, err)
	tensortest.Close(t, "one of several labels", kiln.Scalar(kiln.F64, all[0][0].Probability), want["logits"].Index(0, 0).Max().Sigmoid(), 2e-5)
}

func TestPreprocessorReadsItsOptions(t *testing.T) {
	half, one := [3]float64{0.5, 0.5, 0.5}, [3]float64{1, 1, 1}
	for text, want := range map[string]models.Preprocessor{
		`{"size": 224, "resample": 2, "image_std": 1}`:                   {224, 256, picture.Bilinear, 1.0 / 255, half, one},
		`{"do_normalize": false, "do_rescale": false, "crop_pct": null}`: {384, 0, picture.Bicubic, 1, [3]float64{}, one},
	} {
		var got models.Preprocessor
		if err := json.Unmarshal([]byte(text), &got); err != nil || got != want {
			t.Errorf("%s gives %v and the error %v, want %v", text, got, err, want)
		}
	}
}

func TestClassifierRefusesWhatItWouldGetWrong(t *testing.T) {
	for phrase, edit := range map[string][3]string{
		`layer_type = "preactivation"`: {"config.json", `"basic"`, `"preactivation"`},
		"2 hidden_sizes and 3 depths":  {"config.json", `"depths": [`, `"depths": [1,`},
		`"groups" is not a known`:      {"config.json", "{", `{"groups": 32,`},
		"none for 1":                   {"config.json", `"1": "dog"`, `"7": "dog"`},
		"classifier.1.bias has shape":  {"config.json", `"1": "dog"`, `"1": "dog", "3": "owl"`},
		models.PreprocessorFile:        {models.PreprocessorFile},
		"CLIPImageProcessor":           {models.PreprocessorFile, "ConvNext", "CLIP"},
		"resample = 5":                 {models.PreprocessorFile, `"resample": 3`, `"resample": 5`},
		"do_center_crop":               {models.PreprocessorFile, "{", `{"do_center_crop": true,`},
		"image_mean has 4":             {models.PreprocessorFile, "0.4,", "0.4, 0.4,"},
		"crop_pct is 0,":               {models.PreprocessorFile, "0.8", "0"},
	} {
		_, err := models.LoadImageClassifier(t.Context(), edited(t, basicResNet, edit), models.LoadOptions{})
		golden.Fails(t, err, phrase)
	}
}

func TestResNetWithoutAHeadGetsOneAndIsSaved(t *testing.T) {
	m, err := models.LoadResNet(t.Context(), withTensorNames(t, bottleneckResNet, func(name string) []string {
		if name, inBody := strings.CutPrefix(name, "resnet."); inBody {
			return []string{name}
		}
		return nil
	}), models.LoadOptions{})
	golden.Must(t, err)
	s, images, dir := kiln.NewScope(0), expectedOf(t, bottleneckResNet)["images"], t.TempDir()
	golden.Fails(t, kiln.Try(func() { m.Forward(s, images) }), "no labels")
	golden.Fails(t, kiln.Try(func() { m.Features(s, images.MoveAxis(1, 3)) }), "[2 15 15 3]", "[N, 3, H, W]")
	m.SetLabels(s, []string{"ant", "bee"})
	golden.Must(t, m.Save(dir))
	saved, err := models.LoadImageClassifier(t.Context(), dir, models.LoadOptions{})
	golden.Must(t, err)
	if got := saved.Model().Config(); !reflect.DeepEqual(got, m.Config()) {
		t.Errorf("the saved config is %+v, want %+v", got, m.Config())
	}
	tensortest.Identical(t, "the logits", saved.Model().Forward(s, images), m.Forward(s, images))
}

// Transformers reads what Kiln saves of the published models, so one run of it tests saving as well.
func TestPublishedEncodersMatchTransformers(t *testing.T) {
	peertest.Require(t)
	ctx, s, dir := t.Context(), kiln.NewScope(0), t.TempDir()
	embedder, err := models.LoadEmbedder(ctx, "sentence-transformers/all-MiniLM-L6-v2", models.LoadOptions{})
	golden.Must(t, err)
	classifier, err := models.LoadImageClassifier(ctx, "microsoft/resnet-50", models.LoadOptions{})
	golden.Must(t, err)
	bert, resNet, results := filepath.Join(dir, "bert"), filepath.Join(dir, "resnet"), filepath.Join(dir, "results")
	golden.Must(t, embedder.Model().Save(bert))
	golden.Must(t, classifier.Model().Save(resNet))
	texts := []string{"A quick brown fox, 12 naïve cafés, 東京.", "", strings.Repeat("Kilns fire clay at a high heat. ", 50), "Hello"}
	peertest.Python(t, append([]string{"../scripts/encoder_vectors.py", results, plainPicture, bert, resNet}, texts...)...)
	want := golden.Read(t, results)
	within := func(name string, got *kiln.Tensor) {
		gap := got.Sub(want[name]).Abs().Max().Item()
		if t.Logf("the %s differ by %.2g", name, gap); !(gap < 1e-3) {
			t.Fail()
		}
	}

	vectors, err := embedder.Embed(ctx, texts...)
	golden.Must(t, err)
	within("vectors", kiln.FromSlice(slices.Concat(vectors...), len(texts), embedder.Width()))
	tokenizer, err := embedder.Model().Tokenizer(ctx)
	golden.Must(t, err)
	ids := tokenizer.Encode(texts[0])
	within("features", embedder.Model().Forward(s, kiln.FromSlice(ids, 1, len(ids)), nil, nn.Layout{}))
	within("logits", classifier.Model().Forward(s, classifier.Preprocessor().Apply(widePictureAndTall(t)[0])))
}
