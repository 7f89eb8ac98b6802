package tensorio

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/npy"
)

// ReadNPY reads an array that numpy.save wrote, in either order of axes and of bytes. Integers that
// Kiln has no dtype for become I32 or, from uint32 up, I64.
func ReadNPY(path string) (*kiln.Tensor, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	t, err := readArray(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// ReadNPZ reads the arrays that numpy.savez or numpy.savez_compressed wrote, by name.
func ReadNPZ(path string) (map[string]*kiln.Tensor, error) {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return nil, fmt.Errorf("reading %s as .npz: %w", path, err)
	}
	defer archive.Close()
	arrays := map[string]*kiln.Tensor{}
	for _, member := range archive.File {
		name, isArray := strings.CutSuffix(member.Name, ".npy")
		if !isArray {
			continue
		}
		if arrays[name], err = readMember(member); err != nil {
			return nil, fmt.Errorf("%s: array %q: %w", path, name, err)
		}
	}
	return arrays, nil
}

func readMember(member *zip.File) (*kiln.Tensor, error) {
	r, err := member.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	t, err := readArray(r)
	if err == nil {
		_, err = io.Copy(io.Discard, r) // the checksum is compared at the end
	}
	return t, err
}

func readArray(r io.Reader) (t *kiln.Tensor, err error) {
	array, err := npy.NewReader(r)
	if err != nil {
		return nil, err
	}
	// Reading in runs spends memory on what the file holds, and not on what its header claims.
	const runLength = 1 << 22
	var runs []*kiln.Tensor
	for runs == nil || array.Left > 0 {
		run, err := array.Next(runLength)
		if err != nil {
			return nil, err
		}
		runs = append(runs, run)
	}
	if err := kiln.Try(func() {
		if t = kiln.Concat(0, runs...); array.Fortran {
			slices.Reverse(array.Shape)
			t = t.Reshape(array.Shape...).Permute()
		} else {
			t = t.Reshape(array.Shape...)
		}
	}); err != nil {
		return nil, err
	}
	return t, kiln.Eval(t)
}

// WriteNPY replaces the file at path as [WriteSafetensors] does. NumPy has no bf16, so that is
// written as f32.
func WriteNPY(path string, t *kiln.Tensor) error {
	return replace(path, func(w io.Writer) error { return writeArray(w, t) })
}

// WriteNPZ is [WriteNPY] for arrays by name, which it does not compress.
func WriteNPZ(path string, arrays map[string]*kiln.Tensor) error {
	return replace(path, func(w io.Writer) error {
		archive := zip.NewWriter(w)
		for _, name := range slices.Sorted(maps.Keys(arrays)) {
			member, err := archive.CreateHeader(&zip.FileHeader{Name: name + ".npy"})
			if err == nil {
				err = writeArray(member, arrays[name])
			}
			if err != nil {
				return fmt.Errorf("array %q: %w", name, err)
			}
		}
		return archive.Close()
	})
}

func writeArray(w io.Writer, t *kiln.Tensor) (err error) {
	if failure := kiln.Try(func() { err = npy.Write(w, t) }); failure != nil {
		return failure
	}
	return err
}

// replace encodes a whole file before it touches the old one.
func replace(path string, encode func(io.Writer) error) error {
	var data bytes.Buffer
	err := encode(&data)
	if err == nil {
		err = atomicwriter.WriteFile(path, data.Bytes(), 0o644)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}
