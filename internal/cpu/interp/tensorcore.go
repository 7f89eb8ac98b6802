package interp

import (
	"math"
	"unsafe"

	"github.com/x448/float16"

	"github.com/kiln/kiln/internal/ir"
)

// A quad holds its four parts one after another.
type quad [4][ir.SubgroupSize]uint32

func quadAt(f frame, r register) *quad { return (*quad)(unsafe.Add(f.scratch, r.offset)) }

func words(f frame, r register) *[ir.SubgroupSize]uint32 {
	return (*[ir.SubgroupSize]uint32)(unsafe.Add(f.scratch, r.offset))
}

// tensorStep translates the instructions of targets that have tensor cores.
func (c *compiler) tensorStep(o operands) step {
	var args [4]register
	for i := range min(len(o.Args), len(args)) {
		args[i] = c.registers[o.Args[i].ID]
	}
	d, imm := o.d, o.Imm
	switch o.Op {
	case ir.Join:
		return func(f frame) {
			for part, arg := range args {
				quadAt(f, d)[part] = *words(f, arg)
			}
		}
	case ir.Part:
		return func(f frame) { *words(f, d) = quadAt(f, args[0])[imm] }
	case ir.PackBF16:
		return pack(o, toBF16)
	case ir.PackF16:
		return pack(o, func(x float32) uint16 { return float16.Fromfloat32(x).Bits() })
	case ir.RoughExp2:
		return eachLane(o, func(x float32) float32 { return choose(x < -126, 0, float32(math.Exp2(float64(x)))) })
	case ir.RoughInverse:
		flush := func(x float32) float32 { return choose(max(x, -x) < 0x1p-126, 0*x, x) }
		return eachLane(o, func(x float32) float32 { return flush(1 / flush(x)) })
	case ir.RoughSin:
		return eachLane(o, func(x float32) float32 { return float32(math.Sin(float64(x))) })
	case ir.RoughCos:
		return eachLane(o, func(x float32) float32 { return float32(math.Cos(float64(x))) })
	case ir.MultiplyBF16:
		return multiply(d, args, fromBF16)
	case ir.MultiplyF16:
		return multiply(d, args, fromF16)
	case ir.MultiplyTF32:
		return multiplyTF32(d, args)
	case ir.TeamMultiply:
		return c.teamMultiply(o)
	case ir.Commit:
		return func(f frame) { f.subgroup.commit() }
	case ir.Await:
		return func(f frame) { f.subgroup.await(int(imm)) }
	}
	return c.pieceStep(o)
}

func toBF16(x float32) uint16 {
	if math.IsNaN(float64(x)) {
		return 0x7fff
	}
	bits := math.Float32bits(x)
	return uint16((bits + bits>>16&1 + 0x7fff) >> 16)
}

func pack(o operands, narrow func(float32) uint16) step {
	return func(f frame) {
		out, high := vector[int32](f, o.d), vector[float32](f, o.b)
		for i, low := range vector[float32](f, o.a) {
			out[i] = int32(narrow(low)) | int32(narrow(high[i]))<<16
		}
	}
}

// pieceStep translates the memory instructions that move several elements for each lane.
func (c *compiler) pieceStep(o operands) step {
	a := &access{buffer: c.kernel.Buffers[o.Buffer], offset: o.a, imm: o.Imm, index: o.b, wideIndex: o.Args[1].Type == ir.I64}
	if last := len(o.Args) - 1; o.Args[last].Type == ir.Mask && (o.Op != ir.Fetch || last > 3) {
		a.mask = c.registers[o.Args[last].ID]
	}
	switch o.Op {
	case ir.LoadBlocks, ir.LoadBlocksTransposed:
		return loadBlocks(o, a)
	case ir.StoreBlocks, ir.StoreBlocksTransposed:
		return storeBlocks(o, a)
	case ir.GatherQuad:
		return func(f frame) {
			out := quadAt(f, o.d)
			*out = quad{}
			a.eachLane(f, func(lane int) {
				for part, word := range (*[4]uint32)(a.piece(f, lane)) {
					out[part][lane] = word
				}
			})
		}
	case ir.ScatterWords, ir.ScatterPair:
		parts := o.c.lanes / ir.SubgroupSize
		if o.Op == ir.ScatterPair {
			parts = 2
		}
		return func(f frame) {
			a.eachLane(f, func(lane int) {
				to := unsafe.Slice((*uint32)(a.piece(f, lane)), parts)
				for part := range to {
					to[part] = quadAt(f, o.c)[part][lane]
				}
			})
		}
	}
	present := c.registers[o.Args[3].ID]
	return func(f frame) {
		a.eachLane(f, func(lane int) {
			var data [4]uint32
			if isSet(vector[int64](f, present), lane) != 0 {
				data = *(*[4]uint32)(a.piece(f, lane))
			}
			f.subgroup.begin(unsafe.Add(f.locals, words(f, o.c)[lane]), data)
		})
	}
}

func loadBlocks(o operands, a *access) step {
	transposed := o.Op == ir.LoadBlocksTransposed
	return func(f frame) {
		for block := range 4 {
			var rows [8][8]uint16
			for i := range rows {
				rows[i] = *(*[8]uint16)(a.piece(f, 8*block+i))
			}
			out := &quadAt(f, o.d)[block]
			for lane := range out {
				i, j := lane/4, lane%4*2
				if out[lane] = uint32(rows[i][j]) | uint32(rows[i][j+1])<<16; transposed {
					out[lane] = uint32(rows[j][i]) | uint32(rows[j+1][i])<<16
				}
			}
		}
	}
}

func storeBlocks(o operands, a *access) step {
	transposed := o.Op == ir.StoreBlocksTransposed
	return func(f frame) {
		for block, words := range quadAt(f, o.c) {
			for n := range 2 * len(words) {
				i, j := n/8, n%8
				if transposed {
					i, j = j, i
				}
				(*[8]uint16)(a.piece(f, 8*block+i))[j] = uint16(words[n/2] >> (n % 2 * 16))
			}
		}
	}
}

func (a *access) eachLane(f frame, visit func(lane int)) {
	for lane := range ir.SubgroupSize {
		if isSet(a.lanes(f), lane) != 0 {
			visit(lane)
		}
	}
}

func (a *access) piece(f frame, lane int) unsafe.Pointer {
	base, offset := a.origin(f)
	return unsafe.Add(base, (offset+a.distance(f, lane))*int64(a.buffer.ElemSize))
}

// A fetch is a copy that has begun. Its target is NaN from that moment until
// the last at which it may arrive, so any use that could race with it shows.
type fetch struct {
	to    *[4]uint32
	data  [4]uint32
	batch int
}

func (s *subgroup) begin(to unsafe.Pointer, data [4]uint32) {
	poison(to, len(data)*4)
	s.fetches = append(s.fetches, fetch{(*[4]uint32)(to), data, s.batches})
}

func (s *subgroup) commit() { s.batches++ }

func (s *subgroup) await(except int) {
	for ; len(s.fetches) > 0 && s.fetches[0].batch < s.batches-except; s.fetches = s.fetches[1:] {
		*s.fetches[0].to = s.fetches[0].data
	}
}
