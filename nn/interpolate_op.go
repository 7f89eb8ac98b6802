package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kernel"
)

// resampleOp multiplies the middle axis of x [outer, n, inner] by a grid's sparse matrix, or by its
// transpose, so that the gradient too is a gather. The matrix comes as tables [taps, m] of positions
// and weights. A position of -1 fills a short column, and the weights are nil if all are 1.
type resampleOp struct {
	grid       grid
	transposed bool
}

func resampled(x *kiln.Tensor, axis int, op resampleOp) *kiln.Tensor {
	positions, weights := op.tables(x.DType())
	shape, inner := x.Shape(), 1
	for _, extent := range shape[axis+1:] {
		inner *= extent
	}
	lines := x.Reshape(x.Size()/shape[axis]/inner, shape[axis], inner)
	shape[axis] = positions.Dim(1)
	return kiln.Apply(op, lines, positions, weights)[0].Reshape(shape...)
}

func (op resampleOp) tables(dtype kiln.DType) (positions, weights *kiln.Tensor) {
	columns := make([][]tap, op.grid.m)
	for i := range columns {
		columns[i] = op.grid.taps(nil, i)
	}
	if op.transposed {
		rows := columns
		columns = make([][]tap, op.grid.n)
		for i, row := range rows {
			for _, t := range row {
				columns[t.from] = append(columns[t.from], tap{i, t.weight})
			}
		}
	}
	taps, m := len(slices.MaxFunc(columns, func(a, b []tap) int { return len(a) - len(b) })), len(columns)
	from, by := slices.Repeat([]int32{-1}, taps*m), make([]float64, taps*m)
	for i, column := range columns {
		for j, t := range column {
			from[j*m+i], by[j*m+i] = int32(t.from), t.weight
		}
	}
	switch positions = kiln.FromSlice(from, taps, m); {
	case op.grid.mode < InterpolateLinear:
		return positions, nil
	case dtype == kiln.F64:
		return positions, kiln.FromSlice(by, taps, m)
	}
	narrow := make([]float32, len(by)) // here, since a GPU may have no f64
	for i, weight := range by {
		narrow[i] = float32(weight)
	}
	return positions, kiln.FromSlice(narrow, taps, m)
}

func (resampleOp) Define(in []*kiln.Tensor) []*kiln.Tensor {
	x, positions, weights := in[0], in[1], in[2]
	terms := kiln.Where(positions.Less(0).ExpandDims(2), 0, x.Take(1, positions.Maximum(0)))
	if weights != nil {
		terms = terms.Mul(weights.ExpandDims(2))
	}
	return []*kiln.Tensor{terms.Sum(1).Cast(x.DType())}
}

const (
	unrolledTaps = 8       // up to so many, the kernel has no loop over them
	longestLine  = 1 << 14 // a CPU's task can keep a vector for each of so many inputs and outputs
)

func (resampleOp) Kernel(k *kernel.Builder, in, out []*kernel.Buffer) {
	x, y := in[0], out[0]
	lines, n, m := x.Dim(0), x.Dim(1), y.Dim(1)
	if k.OnGPU() || x.Dim(2) > 1 || lines < k.Lanes()/2 || n+m > longestLine {
		k.Each(y.Shape(), func(at kernel.Index) {
			y.Store(weightedSum(k, in, at[1], func(from kernel.Value) kernel.Value { return x.Load(at[0], from, at[2]) }), at...)
		})
		return
	}
	// Along the last axis a CPU would gather, which is slower than giving each lane a line.
	k.Parallel([]int{ceilDiv(lines, k.Lanes())}, func(task kernel.Index) {
		given, made := k.Local(x.DType().Computed(), n, k.Lanes()), k.Local(x.DType().Computed(), m, k.Lanes())
		k.Block(lines, k.Lanes(), task[0], func(top kernel.Value, count int) {
			k.Transposed(count, n, func(line, i kernel.Value) kernel.Value {
				x.Prefetch(top.Add(line).Add(k.Lanes()), i, k.Int(0))
				return x.Load(top.Add(line), i, k.Int(0))
			}, func(v, line, i kernel.Value) { given.Store(v, i, line) })
			k.For(0, m, func(i kernel.Value) {
				made.Store(weightedSum(k, in, i, func(from kernel.Value) kernel.Value { return given.Load(from, k.Lane()) }), i, k.Lane())
			})
			run, first := k.Local(made.DType(), count, m), top.Mul(m)
			k.Transposed(m, count, func(i, line kernel.Value) kernel.Value { return made.Load(i, line) },
				func(v, i, line kernel.Value) { run.Store(v, line, i) })
			flat := y.Reshape(lines * m)
			flat.Stream(kernel.Index{first}, count*m, func(i kernel.Value) { flat.Store(run.Reshape(count*m).Load(i), first.Add(i)) })
		})
	})
}

// weightedSum returns output i of a line whose elements come from load.
func weightedSum(k *kernel.Builder, in []*kernel.Buffer, i kernel.Value, load func(from kernel.Value) kernel.Value) kernel.Value {
	x, positions, weights := in[0], in[1], in[2]
	sum := k.Var(k.Const(x.DType(), 0))
	addTap := func(j kernel.Value) {
		from := positions.Load(j, i)
		term := from.Less(0).Select(0, load(from.Cast(kernel.I64).Max(0).Min(k.Param(x.Dim(1)-1))))
		if weights != nil {
			sum.Set(term.MulAdd(weights.Load(j, i), sum.Get()))
		} else {
			sum.Set(term.Add(sum.Get()))
		}
	}
	if taps := positions.Dim(0); taps > unrolledTaps {
		k.For(0, k.Param(taps), addTap)
	} else {
		for j := range taps {
			addTap(k.Int(j))
		}
	}
	return sum.Get()
}

func (op resampleOp) Backward(b *kiln.Backward) []*kiln.Tensor {
	return []*kiln.Tensor{resampled(b.Grads[0], 1, resampleOp{op.grid, !op.transposed}), nil, nil}
}
