package tensorio

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/moby/sys/atomicwriter"
	"github.com/nlpodyssey/safetensors"

	"github.com/kiln/kiln"
)

// Safetensors is the content of a .safetensors file.
type Safetensors struct {
	Tensors  map[string]*kiln.Tensor
	Metadata map[string]string
}

var storedDTypes = map[kiln.DType]safetensors.DType{
	kiln.Bool: safetensors.BOOL,
	kiln.U8:   safetensors.U8,
	kiln.I32:  safetensors.I32,
	kiln.I64:  safetensors.I64,
	kiln.F16:  safetensors.F16,
	kiln.BF16: safetensors.BF16,
	kiln.F32:  safetensors.F32,
	kiln.F64:  safetensors.F64,
}

// ReadSafetensors reads all of a file, as [File.Read] would.
func ReadSafetensors(path string) (Safetensors, error) {
	f, err := OpenSafetensors(path)
	if err != nil {
		return Safetensors{}, err
	}
	defer f.Close()
	content := Safetensors{Tensors: map[string]*kiln.Tensor{}, Metadata: f.Metadata}
	for _, name := range f.Names() {
		if content.Tensors[name], err = f.Read(name); err != nil {
			return Safetensors{}, err
		}
	}
	return content, nil
}

// OpenSafetensors opens a file and checks its header. A tensor of an unknown dtype is an error only
// when it is read.
func OpenSafetensors(path string) (*File, error) {
	return open(path, "safetensors", (*File).indexSafetensors)
}

const (
	metadataKey   = "__metadata__"
	maxHeaderSize = 100_000_000 // by the format's definition
)

func (f *File) indexSafetensors(r *io.SectionReader) error {
	var headerSize uint64
	switch err := binary.Read(r, binary.LittleEndian, &headerSize); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("it has no header")
	case err != nil:
		return err
	case headerSize > maxHeaderSize:
		return errors.New("header too large (is it a pointer of Git LFS?)")
	case int64(8+headerSize) > r.Size():
		return fmt.Errorf("it ends within its header of %d bytes", headerSize)
	}
	var header map[string]json.RawMessage
	if err := json.NewDecoder(io.LimitReader(r, int64(headerSize))).Decode(&header); err != nil {
		return fmt.Errorf("its header is damaged: %w", err)
	}
	body := int64(8 + headerSize)
	for _, name := range slices.Sorted(maps.Keys(header)) {
		var err error
		if name == metadataKey {
			err = json.Unmarshal(header[name], &f.Metadata)
		} else {
			f.entries[name], err = parseEntry(header[name], body, r.Size())
		}
		if err != nil {
			return fmt.Errorf("entry %.200q: %w", name, err)
		}
	}
	// Tensors that overlapped could make a small file claim any amount of memory.
	end := body
	for _, e := range slices.SortedFunc(maps.Values(f.entries), inFileOrder) {
		if e.start != end {
			return fmt.Errorf("its tensors overlap or leave a gap at byte %d", min(e.start, end))
		}
		end = e.end
	}
	if end != r.Size() {
		return fmt.Errorf("%d bytes follow its last tensor", r.Size()-end)
	}
	return nil
}

func inFileOrder(a, b *entry) int {
	return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end))
}

// parseEntry reads the description of a tensor that must lie between two positions in the file.
func parseEntry(text []byte, body, fileSize int64) (*entry, error) {
	var info struct {
		DType   string
		Shape   []int
		Offsets []int64 `json:"data_offsets"`
	}
	if err := json.Unmarshal(text, &info); err != nil {
		return nil, err
	}
	format, known := elementFormats[info.DType]
	size, possible := byteCount(format.size, info.Shape)
	switch at := info.Offsets; {
	case !possible:
		return nil, errors.New("its shape is impossible")
	case len(at) != 2 || at[0] < 0 || at[0] > at[1]:
		return nil, errors.New("its data_offsets are not a range")
	case known && at[1]-at[0] != size:
		return nil, fmt.Errorf("%s%v takes %d bytes, but it has %d", info.DType, info.Shape, size, at[1]-at[0])
	case at[1] > fileSize-body:
		return nil, fmt.Errorf("it ends %d bytes after the file does", at[1]-(fileSize-body))
	default:
		return &entry{dtype: info.DType, shape: info.Shape, start: body + at[0], end: body + at[1]}, nil
	}
}

// WriteSafetensors replaces the file at path. The data is synced before the file takes that name, so
// a crash or an error leaves either the old file or the new one.
func WriteSafetensors(path string, f Safetensors) error {
	if err := f.write(path); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

func (f Safetensors) write(path string) error {
	views := make(map[string]storedTensor, len(f.Tensors))
	for name, t := range f.Tensors {
		switch {
		case t == nil:
			return fmt.Errorf("tensor %q is nil", name)
		case t.DType().IsComplex():
			return fmt.Errorf("tensor %q is complex; store its Real and Imag, or use WriteNPZ", name)
		case name == metadataKey:
			return fmt.Errorf("the name %q is reserved", name)
		}
		views[name] = storedTensor{t}
	}
	// Closing the writer commits the file unless a write failed, so errors in the data must come first.
	if err := kiln.Eval(slices.Collect(maps.Values(f.Tensors))...); err != nil {
		return err
	}
	w, err := atomicwriter.New(path, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(safetensors.SerializeToWriter(views, f.Metadata, w), w.Close())
}

// A storedTensor presents a tensor to the safetensors library.
type storedTensor struct{ t *kiln.Tensor }

func (v storedTensor) DType() safetensors.DType { return storedDTypes[v.t.DType()] }
func (v storedTensor) Data() []byte             { return v.t.Bytes() }
func (v storedTensor) DataLen() uint64          { return uint64(v.t.Size() * v.t.DType().Size()) }

func (v storedTensor) Shape() []uint64 {
	shape := make([]uint64, v.t.Rank())
	for axis, size := range v.t.Shape() {
		shape[axis] = uint64(size)
	}
	return shape
}
