package reduce

import (
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/kernel"
)

// Recurrence stores h[i] = terms[i] + gates[i]*h[i-1] or, backwards,
// h[i] = terms[i] + gates[i+1]*h[i+1]. Beyond the ends h is zero.
func Recurrence(k *kernel.Builder, gates, terms, h *kernel.Buffer, backwards bool) {
	sweep{k: k, in: []*kernel.Buffer{gates, terms}, out: h, state: h.DType().Computed(), first: 0, backwards: backwards,
		step: func(state kernel.Value, x []kernel.Value) (next, result kernel.Value) {
			if backwards {
				result = state.Add(x[1])
				return result.Mul(x[0]), result
			}
			result = state.MulAdd(x[0], x[1])
			return result, result
		},
	}.launch()
}

// sweep carries a state along the middle axis. Each lane has a line of its own.
type sweep struct {
	k         *kernel.Builder
	in        []*kernel.Buffer
	out       *kernel.Buffer
	state     kernel.DType
	first     kernel.Operand
	backwards bool
	step      func(state kernel.Value, x []kernel.Value) (next, result kernel.Value)
}

func (s sweep) launch() {
	switch k, outer, inner := s.k, s.out.Dim(0), s.out.Dim(2); {
	case !k.OnGPU() && inner >= narrow:
		s.columnBlocks()
	case !k.OnGPU() && inner == 1 && outer > 2:
		s.rowTiles()
	default:
		k.Each([]int{outer, inner}, func(at kernel.Index) {
			state := k.Var(k.Const(s.state, s.first))
			s.inOrder(s.out.Dim(1), func(i kernel.Value) { state.Set(s.advance(state.Get(), at[0], i, at[1])) })
		})
	}
}

func (s sweep) inOrder(n int, body func(i kernel.Value)) {
	s.k.For(0, n, func(i kernel.Value) {
		if s.backwards {
			i = i.Neg().Add(n - 1)
		}
		body(i)
	})
}

// advance takes the step at a position, and returns the next state.
func (s sweep) advance(state kernel.Value, at ...kernel.Value) kernel.Value {
	x := make([]kernel.Value, len(s.in))
	for i, in := range s.in {
		x[i] = in.Load(at...)
	}
	next, result := s.step(state, x)
	s.out.Store(result, at...)
	return next
}

// columnBlocks keeps many states in memory, so as to read whole cache lines.
func (s sweep) columnBlocks() {
	k, inner := s.k, s.out.Dim(2)
	k.Parallel([]int{s.out.Dim(0), ints.CeilDiv(inner, taskColumns)}, func(task kernel.Index) {
		states := k.Local(s.state, taskColumns)
		k.Block(inner, taskColumns, task[1], func(left kernel.Value, width int) {
			k.Across(width, func(j kernel.Value) { states.Store(k.Const(s.state, s.first), j) })
			s.inOrder(s.out.Dim(1), func(i kernel.Value) {
				s.out.Stream(kernel.Index{task[0], i, left}, width, func(j kernel.Value) { states.Store(s.advance(states.Load(j), task[0], i, left.Add(j)), j) })
			})
		})
	})
}

// tileLength is how much of each of its rows a task of rowTiles turns at once.
const tileLength = 128

// rowTiles transposes pieces of rows, so as to move whole vectors.
func (s sweep) rowTiles() {
	k, n := s.k, s.out.Dim(1)
	k.Parallel([]int{ints.CeilDiv(s.out.Dim(0), k.Lanes())}, func(task kernel.Index) {
		turned := s
		turned.in, turned.out = nil, k.Local(s.out.DType().Computed(), tileLength, k.Lanes())
		for _, in := range s.in {
			turned.in = append(turned.in, k.Local(in.DType().Computed(), tileLength, k.Lanes()))
		}
		state := k.Var(k.Const(s.state, s.first))
		k.Block(s.out.Dim(0), k.Lanes(), task[0], func(top kernel.Value, rows int) {
			s.inOrder(ints.CeilDiv(n, tileLength), func(tile kernel.Value) {
				k.Block(n, tileLength, tile, func(left kernel.Value, length int) {
					for input, in := range s.in {
						k.Transposed(rows, length, func(i, j kernel.Value) kernel.Value { return in.Load(top.Add(i), left.Add(j), k.Int(0)) },
							func(v, i, j kernel.Value) { turned.in[input].Store(v, j, i) })
					}
					s.inOrder(length, func(j kernel.Value) { state.Set(turned.advance(state.Get(), j, k.Lane())) })
					k.Transposed(length, rows, func(j, i kernel.Value) kernel.Value { return turned.out.Load(j, i) },
						func(v, j, i kernel.Value) { s.out.Store(v, top.Add(i), left.Add(j), k.Int(0)) })
				})
			})
		})
	})
}
