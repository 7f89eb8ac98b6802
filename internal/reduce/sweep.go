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
		s.along(2).columnBlocks()
	case !k.OnGPU() && inner == 1 && outer > 2 && s.out.Dim(1) >= shortRow:
		s.along(1).rowTiles()
	default:
		k.Each([]int{outer, inner}, func(at kernel.Index) {
			state := k.Var(k.Const(s.state, s.first))
			s.inOrder(s.out.Dim(1), func(i kernel.Value) { state.Set(s.advance(state.Get(), at[0], i, at[1])) })
		})
	}
}

func (s sweep) along(axis int) sweep {
	for i, in := range s.in {
		s.in[i] = in.Along(axis)
	}
	return s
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
const tileLength = 256

// rowTiles transposes pieces of rows, so as to move whole vectors. They pass through
// memory on their way, which takes one copy of a hook where a square would take many.
func (s sweep) rowTiles() {
	k, n, lanes := s.k, s.out.Dim(1), s.k.Lanes()
	k.Parallel([]int{ints.CeilDiv(s.out.Dim(0), lanes)}, func(task kernel.Index) {
		top, zero := task[0].Mul(lanes), k.Int(0)
		rows := k.Int(s.out.Dim(0)).Sub(top).Min(lanes)
		newTile := func(b *kernel.Buffer) *kernel.Buffer { return k.Local(b.DType().Computed(), lanes, tileLength) }
		tiles := s
		tiles.in, tiles.out = nil, newTile(s.out)
		for _, in := range s.in {
			tiles.in = append(tiles.in, newTile(in))
		}
		state := k.Var(k.Const(s.state, s.first))
		s.inOrder(ints.CeilDiv(n, tileLength), func(tile kernel.Value) {
			k.Block(n, tileLength, tile, func(left kernel.Value, length int) {
				k.For(0, rows, func(i kernel.Value) {
					for input, in := range s.in {
						k.Across(length, func(j kernel.Value) { tiles.in[input].Store(in.Load(top.Add(i), left.Add(j), zero), i, j) })
					}
				})
				s.inOrder(ints.CeilDiv(length, lanes), func(square kernel.Value) {
					k.Block(length, lanes, square, func(start kernel.Value, count int) { tiles.crossSquare(state, start, count) })
				})
				k.For(0, rows, func(i kernel.Value) {
					s.out.Stream(kernel.Index{top.Add(i), left, zero}, length, func(j kernel.Value) {
						s.out.Store(tiles.out.Load(i, j), top.Add(i), left.Add(j), zero)
					})
				})
			})
		})
	})
}

// crossSquare takes the steps of some columns of tiles that have a row for each lane.
func (s sweep) crossSquare(state *kernel.Var, start kernel.Value, count int) {
	k, lanes := s.k, s.k.Lanes()
	columns := make([][]kernel.Value, len(s.in))
	for input, tile := range s.in {
		columns[input] = k.Square(lanes, lanes, func(i, j kernel.Value) kernel.Value { return tile.Load(i, start.Add(j)) })
	}
	results, x := make([]kernel.Value, lanes), make([]kernel.Value, len(s.in))
	for step := range count {
		if s.backwards {
			step = count - 1 - step
		}
		for input := range x {
			x[input] = columns[input][step]
		}
		next, result := s.step(state.Get(), x)
		state.Set(next)
		results[step] = result.Cast(s.out.DType())
	}
	for j := count; j < lanes; j++ {
		results[j] = results[0]
	}
	for i, row := range k.Transpose(results) {
		s.out.Store(row, k.Int(i), start.Add(k.Lane()))
	}
}
