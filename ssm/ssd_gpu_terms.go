package ssm

import "github.com/kiln/kiln/kernel"

// Tensor cores round a factor to 16 bits. A second term, which holds what that loses, costs a second product.

// preciseTerms returns how many terms a factor is split into where its rounding would show.
func (p *gpuPlan) preciseTerms() int {
	if p.onTensorCores() {
		return 2
	}
	return 1
}

// gradientTerms is preciseTerms for the factors of dΔ and da. Keys that each head
// makes for itself are rounded already, which would hide the gain.
func (p *gpuPlan) gradientTerms() int {
	if p.in.perHead() {
		return 1
	}
	return p.preciseTerms()
}

// forwardWrittenTerms is preciseTerms for what the forward pass writes to the state. It costs a tenth
// of the time, which only Mamba-3 pays, to make up for rounding y both before and after its gate.
func (p *gpuPlan) forwardWrittenTerms() int {
	if p.in.perHead() {
		return p.preciseTerms()
	}
	return 1
}

// termsOf returns tiles that add up to nearly the given one, once they are rounded.
func termsOf(factor *kernel.Tile, dtype kernel.DType, count int) []*kernel.Tile {
	terms := []*kernel.Tile{factor}
	for len(terms) < count {
		terms = append(terms, terms[len(terms)-1].Remainder(dtype))
	}
	return terms
}
