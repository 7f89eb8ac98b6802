package kernel

import "github.com/kiln/kiln/internal/ir"

// A CPU takes a cycle or more for each lane of a gather or a scatter. Where lanes
// run backwards, skip every other element or take each twice, it moves whole vectors and shuffles them.

// shuffles reports whether an access by the lanes to elements so far apart is one of those.
func (k *Builder) shuffles(a address, step int64) bool {
	return a.runsBy(step) && k.block.mask == nil && !k.OnGPU()
}

func (k *Builder) loadReversed(typ ir.Type, a address) *ir.Instr {
	a.offset -= int64(k.lanes - 1)
	x := k.access(ir.Load, typ, a)
	for distance := 1; distance < k.lanes; distance *= 2 {
		x = k.emitImm(ir.Butterfly, typ, int64(distance), x)
	}
	return x
}

func (k *Builder) loadAlternate(typ ir.Type, a address) *ir.Instr {
	low := k.access(ir.Load, typ, a)
	a.offset += int64(k.lanes - 1) // so as not to read past the last element
	high := k.emitImm(ir.Butterfly, typ, 1, k.access(ir.Load, typ, a))
	for round := 1; round < k.lanes; round *= 2 {
		low, high = k.emit(ir.ZipLow, typ, low, high), k.emit(ir.ZipHigh, typ, low, high)
	}
	return low
}

// doubles reports whether each two lanes read the next element.
func (k *Builder) doubles(a address) bool {
	t := a.lanes.terms
	return len(t) == 1 && t[0].times == 1 && t[0].in.Op == ir.ShiftRight && t[0].in.Imm == 1 && t[0].in.Args[0].Op == ir.Lane &&
		k.block.mask == nil && !k.OnGPU()
}

func (k *Builder) loadDoubled(typ ir.Type, a address) *ir.Instr {
	k.block.mask = k.Lane().Less(k.lanes / 2).vector() // so as not to read past the last element
	x := k.access(ir.Load, typ, a)
	k.block.mask = nil
	return k.emit(ir.ZipLow, typ, x, x)
}

// storeAlternate pays only where there are mask registers.
func (k *Builder) storeAlternate(a address, x *ir.Instr) {
	k.nest(nil, 1, func(b *block) {
		b.mask = k.Lane().Cast(I32).And(1).Equal(0).in
		for _, half := range []ir.Op{ir.ZipLow, ir.ZipHigh} {
			k.access(ir.Store, ir.Void, a, k.emit(half, x.Type, x, x))
			a.offset += int64(k.lanes)
		}
	})
}

// hasMaskRegisters reports whether a masked load or store is as fast as any, as with vectors of a whole cache line.
func (k *Builder) hasMaskRegisters() bool { return k.target.VectorBytes >= lineBytes }
