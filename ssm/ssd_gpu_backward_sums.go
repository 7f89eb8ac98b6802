package ssm

import "github.com/kiln/kiln/kernel"

// The gradients of Δ and a, as ssd_backward.go has them, come from one product
// with a triangle of ones, in which nothing cancels either:
//
//	R[t,j] = Σ{t≤i} (dM∘Λ∘S)[i,j] + f[j]·dw[j]
//	dΔ[t]  = R[t,t]
//	da[t]  = Σ{j<t} R[t,j]·Δ[j] + Σ{t≤j} e[j]·de[j] + e[L-1]·⟨dh', h⟩

// findOverlap sets the subgroup's part of ⟨dh', h⟩, which is the trace of h·dh'ᵀ.
func (t *gpuBackwardTask) findOverlap(h, dh kernel.Matrix) {
	k := t.k
	product := k.NewTile(t.dtype, side, side)
	k.For(0, ceilDiv(t.stepWidth, t.chunk), func(round kernel.Value) {
		top := round.Mul(t.chunk)
		k.If(top.Add(t.top).LessEqual(t.stepWidth-side), func() {
			product.AddProduct(t.own(h.Slice(top, 0, t.chunk, t.slice)), t.own(dh.Slice(top, 0, t.chunk, t.slice)).T())
		})
	})
	t.overlap.Store(t.traceOf(product, func(e kernel.Element) (i, j kernel.Value) { return e.Row, e.Column }), t.half, t.band)
}

// traceOf adds up the elements of a tile whose two indices are equal.
func (t *gpuBackwardTask) traceOf(m *kernel.Tile, indices func(e kernel.Element) (i, j kernel.Value)) kernel.Value {
	total := t.k.Const(t.dtype, 0)
	m.Each(func(e kernel.Element) {
		i, j := indices(e)
		total = i.Equal(j).Select(total.Add(m.At(e)), total)
	})
	return total.FoldLanes(addValues)
}

// sumSpans finds R, and sets the halves of dΔ and da.
func (t *gpuBackwardTask) sumSpans(d gpuDecays) {
	k := t.k
	ones := k.Source("ssm.SSD", t.operand, []int{t.chunk, t.chunk}, func(at kernel.Index) kernel.Value {
		return at[0].LessEqual(at[1]).Cast(t.dtype)
	})
	r := t.newTile(t.chunk)
	r.Set(func(e kernel.Element) kernel.Value {
		_, j := t.tokens(e)
		return t.bothHalves(t.fdw, j)
	})
	for _, term := range t.square {
		t.multiply(r, ones.Plane(), term)
	}
	r.SumRows(func(e kernel.Element, total kernel.Value) kernel.Value {
		i, j := t.tokens(e)
		return i.Equal(j).Select(r.At(e), total)
	}, func(total, i kernel.Value) { t.dDt.Store(total, t.half, i.Add(t.top)) })
	if t.grad.logDecay == nil {
		return
	}
	throughChunk := d.whole().Mul(t.sumOfRow(t.overlap, t.half))
	r.SumRows(func(e kernel.Element, total kernel.Value) kernel.Value {
		i, j := t.tokens(e)
		return total.Add(j.Less(i).Select(r.At(e).Mul(d.at(rowDt, j)), t.bothHalves(t.ede, j)))
	}, func(total, i kernel.Value) { t.da.Store(total.Add(throughChunk), t.half, i.Add(t.top)) })
}

func (t *gpuBackwardTask) bothHalves(sums kernel.Matrix, i kernel.Value) kernel.Value {
	return sums.Load(t.k.Int(0), i).Add(sums.Load(t.k.Int(1), i))
}

func (t *gpuBackwardTask) sumOfRow(m kernel.Matrix, row kernel.Value) kernel.Value {
	total := m.Load(row, t.k.Int(0))
	for j := 1; j < t.chunk/side; j++ {
		total = total.Add(m.Load(row, t.k.Int(j)))
	}
	return total
}

// storeColumn stores what a piece of a head adds to a chunk of a [B, T, H] gradient, unless that is nil.
func (t *gpuBackwardTask) storeColumn(to *kernel.Buffer, sums kernel.Matrix, c gpuChunk, piece kernel.Value) {
	if to == nil {
		return
	}
	k := t.k
	k.If(t.subgroup.Less(t.chunk/k.Lanes()), func() {
		i := t.subgroup.Min(t.chunk/k.Lanes() - 1).Mul(k.Lanes()).Add(k.Lane())
		to.Store(t.bothHalves(sums, i), c.number, piece, i)
	})
}
