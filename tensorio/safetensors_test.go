package tensorio_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/golden"
	"github.com/kiln/kiln/internal/tensortest"
	"github.com/kiln/kiln/tensorio"
)

const fromPython = "testdata/dtypes.safetensors"

func Example() {
	path := filepath.Join(os.TempDir(), "kiln-example.safetensors")
	defer os.Remove(path)
	tensors := map[string]*kiln.Tensor{"weight": kiln.Arange(kiln.F32, 6).Reshape(2, 3)}
	if err := tensorio.WriteSafetensors(path, tensorio.Safetensors{Tensors: tensors}); err != nil {
		log.Fatal(err)
	}
	file, err := tensorio.ReadSafetensors(path)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(file.Tensors["weight"].Shape(), kiln.Values[float32](file.Tensors["weight"]))
	// Output: [2 3] [0 1 2 3 4 5]
}

func write(path string, t *kiln.Tensor) error {
	return tensorio.WriteSafetensors(path, tensorio.Safetensors{Tensors: map[string]*kiln.Tensor{"t": t}})
}

func TestEveryDTypeIsReadAndWritten(t *testing.T) {
	original, err := tensorio.ReadSafetensors(fromPython)
	golden.Must(t, err)
	path := filepath.Join(t.TempDir(), "copy.safetensors")
	golden.Must(t, tensorio.WriteSafetensors(path, original))
	copied, err := tensorio.ReadSafetensors(path)
	golden.Must(t, err)

	for _, file := range []tensorio.Safetensors{original, copied} {
		for _, name := range []string{"bool", "u8", "i32", "i64", "f16", "bf16", "f32", "f64"} {
			want := []float64{0, 1, 2, 3, 4, 5}
			if name == "bool" {
				want = []float64{0, 1, 1, 1, 1, 1}
			}
			tensortest.Close(t, name, file.Tensors[name], kiln.FromSlice(want, 2, 3), 0)
			if got := file.Tensors[name].DType().String(); got != name {
				t.Errorf("%s has dtype %s", name, got)
			}
		}
		tensortest.Close(t, "scalar", file.Tensors["scalar"], kiln.Scalar(kiln.F32, 2.5), 0)
		tensortest.Close(t, "empty", file.Tensors["empty"], kiln.Zeros(kiln.F32, 0, 3), 0)
		if file.Metadata["format"] != "pt" {
			t.Errorf("the metadata is %v", file.Metadata)
		}
	}
}

func TestViewIsWrittenInRowMajorOrder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.safetensors")
	golden.Must(t, write(path, kiln.FromSlice([]uint8{0, 1, 2, 3, 4, 5}, 2, 3).T()))
	data, err := os.ReadFile(path)
	golden.Must(t, err)
	if !bytes.HasSuffix(data, []byte{0, 3, 1, 4, 2, 5}) || !bytes.Contains(data, []byte(`"shape":[3,2]`)) {
		t.Errorf("the file holds %q", data)
	}
}

func TestSavingOverTheSource(t *testing.T) {
	path, want := filepath.Join(t.TempDir(), "t.safetensors"), kiln.FromSlice([]float32{1, 2, 3})
	golden.Must(t, write(path, want))
	loaded := golden.Read(t, path)["t"]
	golden.Must(t, write(path, loaded))
	tensortest.Close(t, "in memory", loaded, want, 0)
	tensortest.Close(t, "on disk", golden.Read(t, path)["t"], want, 0)
}

func TestFailedWriteKeepsTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path, old := filepath.Join(dir, "t.safetensors"), kiln.FromSlice([]float32{1, 2, 3})
	golden.Must(t, write(path, old))
	golden.Fails(t, write(path, old.Take(0, kiln.FromSlice([]int32{7}))), path)
	golden.Fails(t, write(path, nil), `"t" is nil`)
	tensortest.Close(t, "on disk", golden.Read(t, path)["t"], old, 0)
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}

func readBytes(t *testing.T, data []byte) error {
	path := filepath.Join(t.TempDir(), "bad.safetensors")
	golden.Must(t, os.WriteFile(path, data, 0o600))
	_, err := tensorio.ReadSafetensors(path)
	return err
}

func TestTruncatedFileIsRefused(t *testing.T) {
	data, err := os.ReadFile(fromPython)
	golden.Must(t, err)
	for _, size := range []int{0, 7, 8, 100, len(data) - 1} {
		golden.Fails(t, readBytes(t, data[:size]), "bad.safetensors", "truncated")
	}
}

func TestLyingHeaderIsRefused(t *testing.T) {
	entry := func(dtype, shape, offsets string) string {
		return fmt.Sprintf(`{"t":{"dtype":%q,"shape":[%s],"data_offsets":[%s]}}`, dtype, shape, offsets)
	}
	for name, header := range map[string]string{
		"not JSON":          `{"t":`,
		"past the end":      entry("F32", "1000000000000", "0,4000000000000"),
		"shape and range":   entry("F32", "2", "0,4"),
		"overflowing shape": entry("U8", "4294967296,4294967296,4", "0,4"),
		"negative extent":   entry("F32", "-1", "0,4"),
		"reversed range":    entry("F32", "1", "4,0"),
		"unknown dtype":     entry("F4", "8", "0,4"),
		"overlap":           `{"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]},` + entry("U8", "4", "0,4")[1:],
		"spare bytes":       entry("U8", "3", "0,3"),
		"huge but empty":    `{"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]},` + entry("U8", "18446744073709551615,0", "4,4")[1:],
	} {
		t.Run(name, func(t *testing.T) {
			size := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
			golden.Fails(t, readBytes(t, slices.Concat(size, []byte(header), make([]byte, 4))), "bad.safetensors")
		})
	}
	golden.Fails(t, readBytes(t, bytes.Repeat([]byte{0xff}, 64)), "header too large")
}
