package ssm

import "github.com/kiln/kiln/kernel"

// The schedule for GPUs, in the notation of ssd_chunk.go, except that a state
// is [P, N]. A first launch finds the decays. A scan then takes each head
// through its chunks with the state in registers, and writes nothing but y. The
// backward pass scans once in each direction, noting the state at every chunk,
// after which the chunks are independent of one another.

const side = kernel.TileSide

// processors is how many a large GPU has, each of which holds eight subgroups of
// these launches. Asking the device would make results depend on it.
const processors, residentSubgroups = 132, 8

// gpuPlan is how the launches divide their work.
type gpuPlan struct {
	ssdSizes
	k    *kernel.Builder
	in   ssdOperands[kernel.Buffer]
	rank int
	// spelledOut, if it is not nil, made the B and C of every head in memory.
	spelledOut *keyBuffers

	dtype, operand          kernel.DType // of sums, and of the factors of products
	chunk, chunks           int          // L, and how many cover T
	strip, strips           int          // P is taken in strips
	slice, slices           int          // and N, by the backward pass's last launch, in slices
	paddedWidth, paddedSize int
	decays                  *kernel.Buffer // [B·chunks, H, decay rows, L]
	prepared                *preparedKeys  // or nil
}

// suitsGPU reports whether a subgroup's part of a state has any hope of fitting
// its registers, and a token fits a tile. If not, the schedule for CPUs runs.
func (op ssdOp) suitsGPU(k *kernel.Builder, in ssdOperands[kernel.Buffer]) bool {
	return k.OnGPU() && in.b.Dim(3) <= 512 && op.rank <= side
}

// planGPU makes a plan and finds the decays.
func (op ssdOp) planGPU(k *kernel.Builder, in ssdOperands[kernel.Buffer]) *gpuPlan {
	const widestStrip, widestSlice = 4 * side, 8 * side
	p := &gpuPlan{ssdSizes: ssdSizesOf(in.x.Shape(), in.b.Shape()), k: k, in: in, rank: op.rank, dtype: stateDType(in.x.DType())}
	p.strips = ceilDiv(p.width, widestStrip)
	p.strip = ceilDiv(p.width, p.strips*side) * side
	t := in.x.DType()
	narrow := k.HasTensorCores() && t != p.dtype && in.b.DType() == t && in.c.DType() == t
	p.slices = ceilDiv(p.size, widestSlice)
	if k.HasTensorCores() && !narrow {
		p.slices = ceilDiv(p.size, widestSlice/2) // so that several of their small tasks fit a processor
	}
	p.slice = ceilDiv(p.size, p.slices*2*side) * 2 * side
	p.paddedWidth, p.paddedSize = p.strips*p.strip, p.slices*p.slice
	p.operand, p.chunk = p.dtype, 2*side
	if narrow {
		for _, chunk := range []int{2 * side, 4 * side} {
			if p.leastSharedBytes(t, chunk) <= k.SharedBytes() {
				p.operand, p.chunk = t, chunk
			}
		}
	}
	if in.perHead() && !p.makesKeysOnChip() {
		return op.planWithKeysSpelledOut(k, in)
	}
	p.chunks = ceilDiv(p.length, p.chunk)
	p.findDecays()
	if p.gainsByPreparingKeys() {
		p.prepareKeys()
	}
	return p
}

// leastSharedBytes bounds what any launch needs to hold one step's inputs on the
// chip. Tensor cores are not worth feeding from anywhere else.
func (p *gpuPlan) leastSharedBytes(operand kernel.DType, chunk int) int {
	const vectors = 16 // the decays, and the backward pass's partial sums
	width := p.backwardWidth()
	keysAndStates := max(kernel.SharedSize(operand, 2, chunk, p.paddedSize), // in a scan
		kernel.SharedSize(operand, 2, chunk, p.slice)+kernel.SharedSize(operand, 2, 1, width*p.slice))
	return keysAndStates + kernel.SharedSize(operand, 2, chunk, width) + kernel.SharedSize(operand, 2, chunk, chunk) +
		kernel.SharedSize(p.dtype, vectors/2, 2, chunk) + p.headKeysBytes(operand, chunk)
}

// launch is Groups for tasks that multiply tiles.
func (p *gpuPlan) launch(grid []int, subgroups int, body func(at kernel.Index, subgroup kernel.Value)) {
	p.k.Groups(kernel.Group{Grid: grid, Subgroups: subgroups, SplitF32: true}, body)
}

// count returns n >= 1 as a parameter that gives the same code even if it is 1.
func (p *gpuPlan) count(n int) kernel.Value { return p.k.Param(n - 1).Add(1) }

// optionalTemp returns room for count things, if there are any, whose code does not depend on that.
func (p *gpuPlan) optionalTemp(count int, shape ...int) *kernel.Buffer {
	return p.k.Temp(p.dtype, append([]int{max(count, 2)}, shape...)...)
}

// inTemp proves an index to be within the first axis of a buffer.
func (p *gpuPlan) inTemp(b *kernel.Buffer, i kernel.Value) kernel.Value {
	return below(i, p.k.Param(b.Dim(0)))
}

func (p *gpuPlan) onTensorCores() bool { return p.operand != p.dtype }

// allChunks counts the chunks of all sequences.
func (p *gpuPlan) allChunks() int { return p.batch * p.chunks }

// below limits an index to 0..n-1, which proves it in range.
func below(i, n kernel.Value) kernel.Value { return i.Max(0).Min(n.Sub(1).Max(0)) }

// gpuTime holds the sizes that are parameters of a launch, so that one kernel
// serves every batch and length.
type gpuTime struct {
	batch, length, chunks kernel.Value
	chunk                 int
}

func (p *gpuPlan) time() gpuTime {
	return gpuTime{p.k.Param(p.batch), p.k.Param(p.length), p.k.Param(p.chunks), p.chunk}
}

// gpuChunk is a chunk of one sequence.
type gpuChunk struct {
	sequence, start kernel.Value
	tokens          kernel.Value // from its start to the end of the sequence
	number          kernel.Value // among all chunks
}

func (t gpuTime) chunkOf(sequence, number kernel.Value) gpuChunk {
	start := number.Mul(t.chunk)
	return gpuChunk{sequence, start, t.length.Sub(start), sequence.Mul(t.chunks).Add(number)}
}

func (t gpuTime) chunkNumber(number kernel.Value) gpuChunk {
	sequence := number.Div(t.chunks.Max(1))
	return t.chunkOf(below(sequence, t.batch), below(number.Sub(sequence.Mul(t.chunks)), t.chunks))
}

// rows returns a chunk of one head or group of a [B, T, *, *] buffer, filled
// with zeros to L rows and the given number of columns.
func (p *gpuPlan) rows(b *kernel.Buffer, c gpuChunk, which kernel.Value, columns int) kernel.Matrix {
	return b.Matrix(p.chunk, columns, func(i, j kernel.Value) kernel.Index {
		return kernel.Index{c.sequence, c.start.Add(i), which, j}
	}).Clip(c.tokens, b.Dim(3))
}

// factor returns an input in the type that products take.
func (p *gpuPlan) factor(b *kernel.Buffer) *kernel.Buffer {
	if b.DType() == p.operand {
		return b
	}
	return p.k.Source("ssm.SSD", p.operand, b.Shape(), func(at kernel.Index) kernel.Value { return b.Load(at...) })
}

// newStates returns room for each head's state at every chunk. A state lies in
// blocks of 8×8, which a subgroup can store from its registers in one piece.
func (p *gpuPlan) newStates() *kernel.Buffer {
	return p.k.Temp(p.operand, p.allChunks(), p.heads, p.paddedWidth/8, 8*p.paddedSize)
}

// unblocked returns the state whose blocks a matrix holds, row by row.
func unblocked(blocks kernel.Matrix, width, size int) kernel.Matrix {
	rows, _ := blocks.Extents()
	return blocks.Rearrange(width, size, func(i, j kernel.Value) (row, column kernel.Value) {
		row, column = i.Div(8), j.Div(8).Mul(64).Add(i.Mod(8).Mul(8)).Add(j.Mod(8))
		if rows == 1 {
			return row.Mul(0), row.Mul(8 * size).Add(column)
		}
		return row, column
	})
}
