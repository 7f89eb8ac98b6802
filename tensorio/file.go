// Package tensorio reads and writes files of tensors.
package tensorio

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"

	"github.com/kiln/kiln"
)

// A File is an open file of named tensors, of which only the index has been read.
//
// Reading a tensor maps its part of the file into memory, copies it and lets the mapping go. So loading
// needs little more memory than the tensors do, and nothing that later befalls the file can change them.
type File struct {
	Metadata map[string]string

	file    *os.File
	entries map[string]*entry // names of one tensor share an entry
}

// An entry says where a tensor lies in its file.
type entry struct {
	dtype      string // as safetensors names it
	shape      []int
	strides    []int // in elements; nil for row-major order
	start, end int64
}

// open reads a file's index with the parser of its format.
func open(path, format string, index func(f *File, r *io.SectionReader) error) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{file: file, entries: map[string]*entry{}}
	info, err := file.Stat()
	if err == nil {
		if err = index(f, io.NewSectionReader(file, 0, info.Size())); err == nil {
			return f, nil
		}
		err = fmt.Errorf("%s (%d bytes) is truncated, damaged or not a plain %s file: %w", path, info.Size(), format, err)
	}
	return nil, errors.Join(err, file.Close())
}

// Close closes the file. The tensors that were read stay valid.
func (f *File) Close() error { return f.file.Close() }

// Names lists the tensors from the largest down, which is the order of reading that needs least memory.
func (f *File) Names() []string {
	return slices.SortedFunc(maps.Keys(f.entries), func(a, b string) int {
		x, y := f.entries[a], f.entries[b]
		return cmp.Or(cmp.Compare(y.end-y.start, x.end-x.start), cmp.Compare(a, b))
	})
}

// Same reports whether two names are stored as one tensor, as PyTorch stores tied weights.
func (f *File) Same(a, b string) bool { return f.entries[a] != nil && f.entries[a] == f.entries[b] }

// Read returns a tensor. A dtype that Kiln lacks is widened exactly: 8-bit floats become BF16, and
// integers I32 or I64.
func (f *File) Read(name string) (*kiln.Tensor, error) {
	e := f.entries[name]
	if e == nil {
		return nil, fmt.Errorf("%s has no tensor %q", f.file.Name(), name)
	}
	t, err := f.read(e)
	if err != nil {
		return nil, fmt.Errorf("%s: tensor %q: %w", f.file.Name(), name, err)
	}
	return t, nil
}

func (f *File) read(e *entry) (t *kiln.Tensor, err error) {
	format, known := elementFormats[e.dtype]
	if !known {
		return nil, fmt.Errorf("dtype %.20q is not supported", e.dtype)
	}
	// Repeating elements could make a small file claim any amount of memory.
	if total, _ := byteCount(format.size, e.shape); total > max(e.end-e.start, 1<<20) {
		return nil, fmt.Errorf("it repeats %d bytes to fill the shape %v", e.end-e.start, e.shape)
	}
	var failure error
	err = f.mapped(e.start, e.end, func(data []byte) {
		if e.strides != nil {
			data = gather(data, format.size, e.shape, e.strides)
		}
		failure = kiln.Try(func() { t = format.decode(data, e.shape) })
	})
	return t, cmp.Or(err, failure)
}

// gather returns the elements of a strided view in row-major order.
func gather(data []byte, size int, shape, strides []int) []byte {
	total, _ := byteCount(size, shape) // the index has checked it
	dense := make([]byte, 0, total)
	var visit func(axis, at int)
	visit = func(axis, at int) {
		if axis == len(shape) {
			dense = append(dense, data[at*size:][:size]...)
			return
		}
		for i := range shape[axis] {
			visit(axis+1, at+i*strides[axis])
		}
	}
	visit(0, 0)
	return dense
}

const maxRank = 64

// byteCount returns the bytes in an array of elements of a size, or false if no array has that shape.
func byteCount(size int, shape []int) (int64, bool) {
	total := int64(size)
	for _, extent := range shape {
		if extent < 0 || extent > 0 && total > math.MaxInt64/int64(extent) {
			return 0, false
		}
		total *= int64(extent)
	}
	return total, len(shape) <= maxRank
}
