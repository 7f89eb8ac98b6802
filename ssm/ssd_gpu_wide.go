package ssm

import "github.com/kiln/kiln/kernel"

// How scans keep the precision of f32 on tensor cores. Three numbers in bf16 add up
// to any f32, and six of the nine products of two such sums are all that show.

const (
	wideTerms   = 3
	wideColumns = 4 * side // of a state, whose terms fit the registers at once
)

// preparedKeys is the work on B and C that is done once for all the heads of a group.
type preparedKeys struct {
	terms  map[*kernel.Buffer]*kernel.Buffer // of each: [B, T, G, terms·N]
	scores *kernel.Buffer                    // S [B·chunks, G, L, L]
}

func (p *gpuPlan) gainsByPreparingKeys() bool {
	return p.k.HasTensorCores() && p.operand == kernel.F32 && !p.in.perHead() && p.headsPerGroup() > 1 &&
		kernel.SharedSize(kernel.BF16, 4, p.chunk, wideTerms*p.paddedSize) <= p.k.SharedBytes()
}

func (p *gpuPlan) prepareKeys() {
	k, half, both := p.k, p.chunk/2, []*kernel.Buffer{p.in.b, p.in.c}
	p.prepared = &preparedKeys{map[*kernel.Buffer]*kernel.Buffer{}, k.Temp(p.dtype, p.allChunks(), p.groups, p.chunk, p.chunk)}
	for _, keys := range both {
		p.prepared.terms[keys] = k.Temp(kernel.BF16, p.batch, p.length, p.groups, wideTerms*p.paddedSize)
	}
	p.launch([]int{p.allChunks(), p.groups}, 4, func(at kernel.Index, subgroup kernel.Value) {
		chunk, loop, corner := p.time().chunkNumber(at[0]), k.NewPipeline(k.Int(0), 0), subgroup.Unravel(2, 2)
		var inputs []*kernel.PipelineInput
		for _, keys := range both {
			inputs = append(inputs, loop.Constant(p.operand, p.rows(p.factor(keys), chunk, at[1], p.paddedSize)))
		}
		loop.Start(1)
		top, left, b, c := corner[0].Mul(half), corner[1].Mul(half), inputs[0].At(k.Int(0)), inputs[1].At(k.Int(0))
		p.quarterOfScores(b, c, top, left).Store(p.prepared.scores.Plane(at...).Slice(top, left, half, half))
		for i, keys := range []kernel.Matrix{b, c} {
			all, columns := p.rows(p.prepared.terms[both[i]], chunk, at[1], wideTerms*p.paddedSize), p.paddedSize/2
			for n, term := range termsOf(keys.Slice(top, corner[1].Mul(columns), half, columns).Tile(), kernel.BF16, wideTerms) {
				term.Store(all.Slice(top, corner[1].Mul(columns).Add(n*p.paddedSize), half, columns))
			}
		}
	})
}

// wideProduct multiplies two sums. Tensor cores truncate what they add up, so it
// starts from zero, and takes the small terms first.
func (t *gpuScanTask) wideProduct(a []*kernel.Tile, b func(term int) kernel.Matrix) *kernel.Tile {
	_, columns := b(0).Extents()
	sum := t.k.NewTile(t.dtype, side, columns)
	for order := wideTerms - 1; order >= 0; order-- {
		for i, term := range a[:order+1] {
			sum.AddTeamProduct(term, b(order-i))
		}
	}
	return sum
}

// eachWidePart visits some columns of the state at a time, with the terms of those columns of the keys.
func (t *gpuScanTask) eachWidePart(keys kernel.Matrix, visit func(h *kernel.Tile, keys func(term int) kernel.Matrix)) {
	for left := 0; left < t.paddedSize; left += wideColumns {
		columns := min(wideColumns, t.paddedSize-left)
		visit(t.h.Slice(0, left, side, columns), func(term int) kernel.Matrix { return keys.Slice(0, term*t.paddedSize+left, t.chunk, columns) })
	}
}

// readPreparedKeys adds h·queriesᵀ to y.
func (t *gpuScanTask) readPreparedKeys(y *kernel.Tile, queries kernel.Matrix) {
	t.eachWidePart(queries, func(h *kernel.Tile, queries func(term int) kernel.Matrix) {
		read := t.wideProduct(termsOf(h, kernel.BF16, wideTerms), func(term int) kernel.Matrix { return queries(term).T() })
		y.Set(func(e kernel.Element) kernel.Value { return y.At(e).Add(read.At(e)) })
	})
}

// writePreparedKeys sets h to decay·h + weighted·keys.
func (t *gpuScanTask) writePreparedKeys(decay kernel.Value, weighted *kernel.Tile, keys kernel.Matrix) {
	terms := termsOf(weighted, kernel.BF16, wideTerms)
	t.eachWidePart(keys, func(h *kernel.Tile, keys func(term int) kernel.Matrix) {
		written := t.wideProduct(terms, keys)
		h.Set(func(e kernel.Element) kernel.Value { return h.At(e).MulAdd(decay, written.At(e)) })
	})
}
