package lm

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/npy"
	"github.com/kiln/kiln/internal/tensortest"
)

func TestTheSeedDecidesEveryBitOfTheModel(t *testing.T) {
	tensortest.EachDevice(t, func(t *testing.T, d *kiln.Device) {
		tensortest.SkipIfCompilerIsSlow(t, d)
		o := DefaultOptions()
		o.Width, o.Layers, o.StateSize, o.HeadWidth, o.Vocabulary = 16, 2, 4, 16, 29
		o.Batch, o.Length, o.DType = 2, 32, kiln.BF16
		o.Steps = 5 // so that a GPU replays some as a graph, whose launches overlap

		var ids bytes.Buffer
		golden.Must(t, npy.Write(&ids, kiln.NewScope(0).Integers(o.Vocabulary, 500)))
		o.Data = []string{filepath.Join(t.TempDir(), "ids.npy")}
		golden.Must(t, os.WriteFile(o.Data[0], ids.Bytes(), 0o600))

		weights := func(seed uint64) []byte {
			o.Seed, o.Out = seed, t.TempDir()
			_, err := Train(t.Context(), d, o, io.Discard, nil)
			golden.Must(t, err)
			file, err := os.ReadFile(filepath.Join(o.Out, "model.safetensors"))
			golden.Must(t, err)
			return file
		}
		if first := weights(1); !bytes.Equal(weights(1), first) {
			t.Error("two runs with one seed saved different weights")
		} else if bytes.Equal(weights(2), first) {
			t.Error("another seed saved the same weights")
		}
	})
}
