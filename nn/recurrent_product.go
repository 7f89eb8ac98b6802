package nn

import "github.com/kiln/kiln/kernel"

// A stepProduct multiplies rows [B, K] by the same matrix [K, G, H] in every step of a recurrence. It
// hands each unit the sums of its G gates, from which the unit sets rows for the next step.
type stepProduct struct {
	k                   *kernel.Builder
	batch, gates, units int
	matrix              *kernel.Buffer // [K, G·H]
	rows                *kernel.Buffer // [B, turns, K]: one step's are read while the next one's are set
	factors             *kernel.Buffer // the rows as the product takes them, which may be in pairs
	paired              bool
	packed              *kernel.Buffer // [panels, K, G, panel]: the matrix, if the product is not a vendor's
}

// A CPU's task takes all gates of a panel of units. Their weights stay in its core's cache from step to
// step, and their sums never leave it.
const (
	stepPanelVectors, stepRows = 4, 48
	stepRowsOnGPU              = 4
)

func newStepProduct(k *kernel.Builder, batch, gates int, matrix *kernel.Buffer) *stepProduct {
	dtype, depth := matrix.DType(), matrix.Dim(0)
	p := &stepProduct{k: k, batch: batch, gates: gates, units: matrix.Dim(1) / gates, matrix: matrix}
	if k.HasVendorProduct() {
		p.rows = k.Temp(dtype, batch, 1, depth)
		return p
	}
	panel := k.Lanes()
	if !k.OnGPU() {
		panel *= min(max(stepPanelVectors/gates, 1), ceilDiv(p.units, panel))
	}
	if p.paired = dtype == kernel.BF16 && k.FastPairs() && depth%2 == 0; p.paired {
		p.rows = k.Temp(dtype, batch, 2, depth)
		p.factors, matrix, depth = p.rows.Pairs(2), matrix.Pairs(0), depth/2
	} else {
		p.rows = k.Temp(dtype.Computed(), batch, 2, depth)
		p.factors = p.rows
	}
	p.packed = k.Temp(dtype.Computed(), ceilDiv(p.units, panel), depth, gates, panel)
	k.Parallel([]int{p.packed.Dim(0), gates}, func(task kernel.Index) {
		moveMatrix(k, panel, depth, !k.OnGPU() && !matrix.Contiguous(1), false,
			func(j, i kernel.Value) kernel.Value {
				return matrix.Reshape(depth, gates, p.units).LoadOr(0, i, task[1], task[0].Mul(panel).Add(j))
			},
			func(v, j, i kernel.Value) { p.packed.Store(v, task[0], i, task[1], j) })
	})
	return p
}

// set gives the product of a step an element, rounded as the matrix is.
func (p *stepProduct) set(v, step, b, i kernel.Value) {
	p.rows.Store(v.Cast(p.matrix.DType()), b, step.Mod(p.rows.Dim(1)), i)
}

// A stepFinish takes the sums of unit j in row b.
type stepFinish = func(b, j kernel.Value, sum func(gate kernel.Value) kernel.Value)

// launch computes the product of a step. Meanwhile a CPU runs ahead, which prefetches for finish.
func (p *stepProduct) launch(step func() kernel.Value, ahead func(b, j kernel.Value), finish stepFinish) {
	if p.k.OnGPU() {
		p.launchOnGPU(step, finish)
		return
	}
	k, rows, panel := p.k, evenBlock(p.batch, stepRows, 1), p.packed.Dim(3)
	k.Parallel([]int{p.packed.Dim(0), ceilDiv(p.batch, rows)}, func(task kernel.Index) {
		sums := k.Local(p.packed.DType(), rows, p.gates, panel)
		k.Block(p.batch, rows, task[1], func(top kernel.Value, count int) {
			product := p.ofPanel(task[0], step(), count, top.Add)
			product.Done = func(sum, i, j kernel.Value) { sums.Reshape(rows, p.gates*panel).Store(sum, i, j) }
			product.Steps, product.Meanwhile = count, func(i kernel.Value) {
				k.For(0, panel/k.Lanes(), func(vector kernel.Value) { ahead(top.Add(i), task[0].Mul(panel).Add(vector.Mul(k.Lanes()))) })
			}
			k.Product(product)
		})
		top := task[1].Mul(rows)
		k.Block(p.units, panel, task[0], func(left kernel.Value, units int) {
			k.For(0, k.Int(p.batch).Sub(top).Min(rows), func(i kernel.Value) {
				k.Across(units, func(j kernel.Value) {
					finish(top.Add(i), left.Add(j), func(gate kernel.Value) kernel.Value { return sums.Load(i, gate, j) })
				})
			})
		})
	})
}

// ofPanel returns the product of some rows with a panel of the matrix.
func (p *stepProduct) ofPanel(panel, step kernel.Value, rows int, row func(i kernel.Operand) kernel.Value) kernel.Product {
	depth, width := p.packed.Dim(1), p.gates*p.packed.Dim(3)
	return kernel.Product{
		M: rows, N: width, K: depth, Paired: p.paired,
		A: func(i, at kernel.Value) kernel.Value { return p.factors.Load(row(i), step.Mod(2), at) },
		B: func(at, j kernel.Value) kernel.Value {
			return p.packed.Reshape(p.packed.Dim(0), depth, width).Load(panel, at, j)
		},
	}
}

func (p *stepProduct) launchOnGPU(step func() kernel.Value, finish stepFinish) {
	k := p.k
	var sums *kernel.Buffer
	if p.packed == nil {
		sums = k.Temp(p.rows.DType(), p.batch, p.gates, p.units)
		k.VendorProduct(p.rows.Reshape(p.batch, p.matrix.Dim(0)), p.matrix, sums.Reshape(p.batch, p.gates*p.units))
	} else {
		sums = k.Temp(p.rows.DType(), p.batch, p.gates, roundUp(p.units, k.Lanes()))
		k.Parallel([]int{p.packed.Dim(0), ceilDiv(p.batch, stepRowsOnGPU)}, func(task kernel.Index) {
			row := func(i kernel.Operand) kernel.Value { // repeats the last, so that one kernel serves every batch
				b, _ := clamped(k, task[1].Mul(stepRowsOnGPU).Add(i), p.batch)
				return b
			}
			product := p.ofPanel(task[0], step(), stepRowsOnGPU, row)
			product.Done = func(sum, i, j kernel.Value) {
				sums.Store(sum, row(i), j.Div(k.Lanes()), task[0].Mul(k.Lanes()).Add(j.Mod(k.Lanes())))
			}
			k.Product(product)
		})
	}
	k.Each([]int{p.batch, p.units}, func(at kernel.Index) {
		finish(at[0], at[1], func(gate kernel.Value) kernel.Value { return sums.Load(at[0], gate, at[1]) })
	})
}
