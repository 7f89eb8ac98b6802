package ssm

import (
	"math"
	"math/rand/v2"
	"slices"
)

// The operands of a scanProblem, in the order of SSDInputs.
const (
	scanX = iota
	scanDt
	scanLogDecay
	scanB
	scanC
	scanD
	scanState
	scanOperands
)

var scanOperandNames = [scanOperands]string{"X", "Dt", "LogDecay", "B", "C", "D", "State"}

// scanProblem is a call of SSD and the gradients of its outputs, in plain Go.
// A nil slice is an absent tensor.
type scanProblem struct {
	batch, length, heads, width, groups, size int

	in         [scanOperands][]float64
	dy, dState []float64
}

func (p scanProblem) shape(operand int) []int {
	switch operand {
	case scanX:
		return []int{p.batch, p.length, p.heads, p.width}
	case scanDt, scanLogDecay:
		return []int{p.batch, p.length, p.heads}
	case scanB, scanC:
		return []int{p.batch, p.length, p.groups, p.size}
	case scanD:
		return []int{p.heads}
	}
	return []int{p.batch, p.heads, p.width, p.size}
}

func (p scanProblem) zeros(operand int) []float64 {
	count := 1
	for _, extent := range p.shape(operand) {
		count *= extent
	}
	return make([]float64, count)
}

// randomScan draws numbers that every float dtype holds exactly.
func randomScan(batch, length, heads, width, groups, size int) scanProblem {
	p := scanProblem{batch: batch, length: length, heads: heads, width: width, groups: groups, size: size}
	random := rand.New(rand.NewPCG(uint64(length), uint64(size)))
	draw := func(operand int, low, high float64) []float64 {
		values := p.zeros(operand)
		for i := range values {
			values[i] = low + (high-low)*float64(random.IntN(128))/128
		}
		return values
	}
	for operand := range p.in {
		p.in[operand] = draw(operand, -1, 1)
	}
	// Decays this mild carry the state across several chunks.
	p.in[scanDt], p.in[scanLogDecay] = draw(scanDt, 0, 1), draw(scanLogDecay, -0.0625, 0)
	p.dy, p.dState = draw(scanX, -1, 1), draw(scanState, -1, 1)
	return p
}

func (p scanProblem) orZeros(values []float64, operand int) []float64 {
	if values == nil {
		return p.zeros(operand)
	}
	return slices.Clone(values)
}

// solve runs the recurrence token by token, and then its adjoint, for each
// element of the state by itself.
func (p scanProblem) solve() (y, state []float64, grads [scanOperands][]float64) {
	x, dt, a, b, c := p.in[scanX], p.in[scanDt], p.in[scanLogDecay], p.in[scanB], p.in[scanC]
	y, state = p.zeros(scanX), p.orZeros(p.in[scanState], scanState)
	dy := p.orZeros(p.dy, scanX)
	for operand := range grads {
		grads[operand] = p.zeros(operand)
	}
	grads[scanState] = p.orZeros(p.dState, scanState)
	decay := make([]float64, len(a))
	for i := range a {
		decay[i] = math.Exp(a[i])
	}
	h := make([]float64, p.length+1)
	for element := range state {
		n, column := element%p.size, element/p.size%p.width
		head, sequence := element/p.size/p.width%p.heads, element/p.size/p.width/p.heads
		places := func(t int) (inHead, inX, inGroup int) {
			token := sequence*p.length + t
			inHead = token*p.heads + head
			return inHead, inHead*p.width + column, (token*p.groups+head/(p.heads/p.groups))*p.size + n
		}
		h[0] = state[element]
		for t := range p.length {
			i, j, k := places(t)
			h[t+1] = decay[i]*h[t] + dt[i]*x[j]*b[k]
			y[j] += h[t+1] * c[k]
		}
		state[element] = h[p.length]
		dh := grads[scanState][element]
		for t := p.length - 1; t >= 0; t-- {
			i, j, k := places(t)
			dh += dy[j] * c[k]
			grads[scanC][k] += dy[j] * h[t+1]
			grads[scanB][k] += dh * dt[i] * x[j]
			grads[scanX][j] += dh * dt[i] * b[k]
			grads[scanDt][i] += dh * x[j] * b[k]
			dh *= decay[i]
			grads[scanLogDecay][i] += dh * h[t]
		}
		grads[scanState][element] = dh
	}
	d := p.orZeros(p.in[scanD], scanD)
	for j := range x {
		head := j / p.width % p.heads
		y[j] += d[head] * x[j]
		grads[scanX][j] += d[head] * dy[j]
		grads[scanD][head] += x[j] * dy[j]
	}
	return y, state, grads
}
