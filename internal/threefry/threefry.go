// Package threefry is the counter-based generator Threefry-2x32 with 20 rounds
// (Salmon, Moraes, Dror and Shaw, 2011), in the kernel language.
package threefry

import "github.com/kiln/kiln/kernel"

const parity = 0x1BD11BDA

var rotations = [8]int{13, 15, 26, 6, 17, 29, 16, 24}

// Block returns two random I32s for a key and a counter of two I32s each.
func Block(key, counter [2]kernel.Value) (a, b kernel.Value) {
	schedule := [3]kernel.Value{key[0], key[1], key[0].Xor(key[1]).Xor(parity)}
	a, b = counter[0].Add(schedule[0]), counter[1].Add(schedule[1])
	for round := range 20 {
		by := rotations[round%8]
		a = a.Add(b)
		b = b.ShiftLeft(by).Or(b.ShiftRight(32 - by)).Xor(a)
		if round%4 == 3 {
			injection := round/4 + 1
			a, b = a.Add(schedule[injection%3]), b.Add(schedule[(injection+1)%3].Add(injection))
		}
	}
	return a, b
}

// blockAt is Block for an I64 key and a position that is not negative.
func blockAt(key, position kernel.Value) (a, b kernel.Value) {
	return Block(
		[2]kernel.Value{key.Cast(kernel.I32), key.ShiftRight(32).Cast(kernel.I32)},
		[2]kernel.Value{position.Cast(kernel.I32), position.Div(int64(1) << 32).Cast(kernel.I32)},
	)
}

// Below returns an I32 in [0, n), for n < 2^31: the whole part of n times a 64-bit
// fraction. It works in 32 bits, of which a vector has twice as many lanes.
func Below(n, key, position kernel.Value) kernel.Value {
	a, b := blockAt(key, position)
	n = n.Cast(kernel.I32)
	x, y := a.Mul(n), upperProduct(b, n)
	carry := x.ShiftRight(1).Add(y.ShiftRight(1)).Add(x.And(y).And(1)).ShiftRight(31)
	return upperProduct(a, n).Add(carry)
}

// upperProduct returns the upper 32 bits of the product of two unsigned words.
func upperProduct(a, b kernel.Value) kernel.Value {
	aHigh, aLow, bHigh, bLow := a.ShiftRight(16), a.And(0xffff), b.ShiftRight(16), b.And(0xffff)
	first := aHigh.MulAdd(bLow, aLow.Mul(bLow).ShiftRight(16))
	second := aLow.MulAdd(bHigh, first.And(0xffff))
	return aHigh.MulAdd(bHigh, first.ShiftRight(16)).Add(second.ShiftRight(16))
}

// Uniform returns a float in [0, 1) that t holds exactly.
func Uniform(t kernel.DType, key, position kernel.Value) kernel.Value {
	a, b := blockAt(key, position)
	fraction := func(word kernel.Value, bits int) kernel.Value {
		return word.ShiftRight(32 - bits).Cast(t.Computed()).Mul(1 / float64(int64(1)<<bits))
	}
	switch t {
	case kernel.BF16:
		return fraction(a, 8)
	case kernel.F16:
		return fraction(a, 11)
	case kernel.F32:
		return fraction(a, 24)
	}
	return fraction(b, 27).MulAdd(1.0/(1<<26), fraction(a, 26))
}
