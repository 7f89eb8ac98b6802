package native

import (
	"encoding/binary"

	"github.com/kiln/kiln/internal/cpu/regalloc"
	"github.com/kiln/kiln/internal/ir"
)

// Pool collects the constants that follow a kernel's instructions.
type Pool struct {
	Bytes   []byte
	offsets map[string]int
}

// Table returns the offset of count elements of size bytes. Their total size
// is a power of two, and they are aligned to it.
func (p *Pool) Table(count, size int, element func(i int) int64) (offset int) {
	data := make([]byte, 0, 64+8)
	for i := range count {
		data = binary.LittleEndian.AppendUint64(data, uint64(element(i)))[:len(data)+size]
	}
	offset, ok := p.offsets[string(data)]
	if !ok {
		if p.offsets == nil {
			p.offsets = map[string]int{}
		}
		p.Bytes = append(p.Bytes, make([]byte, -len(p.Bytes)&(len(data)-1))...)
		offset = len(p.Bytes)
		p.Bytes = append(p.Bytes, data...)
		p.offsets[string(data)] = offset
	}
	return offset
}

// Vector returns the offset of the first count lanes of a Const or a Lane. A
// lane of a mask is all ones or all zeros.
func (p *Pool) Vector(v *regalloc.Value, count, laneBytes int) (offset int) {
	return p.Table(count, laneBytes, func(i int) int64 {
		switch {
		case v.Op == ir.Lane:
			return int64(i)
		case v.Type == ir.Mask:
			return -v.Imm
		}
		return v.Imm
	})
}
