package kernel_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

// expression is a function of some indices, both in Go and in a kernel.
type expression struct {
	text  string
	plain func(vars []int64) int64
	build func(k *kernel.Builder, vars kernel.Index) kernel.Value
}

func literal(n int) expression {
	return expression{
		fmt.Sprint(n),
		func([]int64) int64 { return int64(n) },
		func(k *kernel.Builder, _ kernel.Index) kernel.Value { return k.Int(n) },
	}
}

func indexVariable(n int) expression {
	return expression{
		"ijp"[n : n+1],
		func(vars []int64) int64 { return vars[n] },
		func(_ *kernel.Builder, vars kernel.Index) kernel.Value { return vars[n] },
	}
}

type operator struct {
	name  string
	plain func(a, b int64) int64
	build func(a kernel.Value, b kernel.Operand) kernel.Value
}

func (o operator) of(a, b expression) expression {
	return expression{
		fmt.Sprintf("%s(%s, %s)", o.name, a.text, b.text),
		func(vars []int64) int64 { return o.plain(a.plain(vars), b.plain(vars)) },
		func(k *kernel.Builder, vars kernel.Index) kernel.Value {
			return o.build(a.build(k, vars), b.build(k, vars))
		},
	}
}

var (
	plus     = operator{"add", func(a, b int64) int64 { return a + b }, kernel.Value.Add}
	minus    = operator{"sub", func(a, b int64) int64 { return a - b }, kernel.Value.Sub}
	times    = operator{"mul", func(a, b int64) int64 { return a * b }, kernel.Value.Mul}
	over     = operator{"div", func(a, b int64) int64 { return a / b }, kernel.Value.Div}
	modulo   = operator{"mod", func(a, b int64) int64 { return a % b }, kernel.Value.Mod}
	smallest = operator{"min", func(a, b int64) int64 { return min(a, b) }, kernel.Value.Min}
	largest  = operator{"max", func(a, b int64) int64 { return max(a, b) }, kernel.Value.Max}
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// randomExpression favours what reshapes and slices produce, which is what the
// builder simplifies.
func randomExpression(r *rand.Rand, variables, depth int) expression {
	if depth == 0 {
		return pick(r, indexVariable(r.IntN(variables)), indexVariable(r.IntN(variables)), literal(r.IntN(40)-8))
	}
	a, b := randomExpression(r, variables, depth-1), randomExpression(r, variables, r.IntN(depth))
	factor := literal(pick(r, 1, 2, 3, 4, 6, 8, 12, 16, 48, 37, -1, -4, 1<<20, 1<<33+1))
	switch r.IntN(8) {
	case 0, 1:
		return plus.of(times.of(a, factor), b)
	case 2, 3, 4:
		return pick(r, over, modulo).of(a, factor)
	case 5:
		return pick(r, over, modulo).of(a, largest.of(b, literal(1)))
	}
	return pick(r, plus, minus, times, smallest, largest).of(a, b)
}

// TestRandomIndexPrograms checks the simplifier and its proofs of range, which
// must hold under loops and conditions whether or not those vary across lanes.
func TestRandomIndexPrograms(t *testing.T) {
	const tableSize, fill = 24, -7
	table := make([]int64, tableSize)
	for i := range table {
		table[i] = int64(1000 + i*i)
	}
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		for seed := range uint64(600) {
			r := rand.New(rand.NewPCG(seed, 1))
			rows, columns, inLanes := 1+r.IntN(6), pick(r, 1, 3, 16, 21, 48), r.IntN(3) > 0
			bound := func() expression {
				return largest.of(smallest.of(randomExpression(r, 2, r.IntN(3)), literal(9)), literal(-3))
			}
			from, to := pick(r, literal(0), bound()), pick(r, literal(4), bound())
			left, right := randomExpression(r, 3, r.IntN(3)), randomExpression(r, 3, r.IntN(2))
			value, index := randomExpression(r, 3, 1+r.IntN(4)), pick(r, left, randomExpression(r, 3, r.IntN(4)))

			want, got := make([]int64, rows*columns), make([]int64, rows*columns)
			for n := range want {
				vars := []int64{int64(n / columns), int64(n % columns), 0}
				for vars[2] = from.plain(vars); vars[2] < to.plain(vars); vars[2]++ {
					if left.plain(vars) < right.plain(vars) {
						element := int64(fill)
						if at := index.plain(vars); at >= 0 && at < tableSize {
							element = table[at]
						}
						want[n] = want[n]*3 + value.plain(vars) + element
					}
				}
			}
			err := kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
				launch := k.Parallel
				if inLanes {
					launch = k.Each
				}
				launch(x[1].Shape(), func(at kernel.Index) {
					sum := k.Var(k.Int(0))
					k.For(from.build(k, at), to.build(k, at), func(p kernel.Value) {
						vars := kernel.Index{at[0], at[1], p}
						k.If(left.build(k, vars).Less(right.build(k, vars)), func() {
							element := x[0].LoadOr(fill, index.build(k, vars))
							sum.Set(sum.Get().Mul(3).Add(value.build(k, vars)).Add(element))
						})
					})
					x[1].Store(sum.Get(), at...)
				})
			}, kerneltest.In(kernel.I64, table, tableSize), kerneltest.Out(kernel.I64, got, rows, columns))
			if err != nil || !slices.Equal(got, want) {
				t.Fatalf("seed %d, %d×%d, in lanes %v: for p from %s to %s, if %s < %s, add %s and element %s:\ngot  %v, %v\nwant %v",
					seed, rows, columns, inLanes, from.text, to.text, left.text, right.text, value.text, index.text, got, err, want)
			}
		}
	})
}

// TestRandomViews reads through chains of reshapes and transposes.
func TestRandomViews(t *testing.T) {
	factors := []int{2, 2, 2, 2, 3, 3, 5}
	const size = 720
	randomShape := func(r *rand.Rand) []int {
		shape := []int{1, 1, 1}
		for _, f := range factors {
			shape[r.IntN(3)] *= f
		}
		return shape
	}
	kerneltest.EachDevice(t, func(t *testing.T, d device.Device) {
		r := rand.New(rand.NewPCG(2, 1))
		for range 100 {
			shapes := [][]int{randomShape(r), randomShape(r), randomShape(r)}[:1+r.IntN(3)]
			final := randomShape(r)
			source, got := make([]int32, size), make([]int32, size)
			for i := range source {
				source[i] = int32(i)
			}
			want := source
			for _, s := range shapes {
				before := want
				want = make([]int32, size)
				for n, v := range before {
					want[(n/s[2]%s[1]*s[0]+n/s[2]/s[1])*s[2]+n%s[2]] = v
				}
			}
			err := kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) {
				view := x[0]
				for _, s := range shapes {
					inner := view.Reshape(s...)
					view = k.Source("swap", kernel.I32, []int{s[1], s[0], s[2]}, func(at kernel.Index) kernel.Value {
						return inner.Load(at[1], at[0], at[2])
					})
				}
				k.Each(final, func(at kernel.Index) { x[1].Store(view.Reshape(final...).Load(at...), at...) })
			}, kerneltest.In(kernel.I32, source, size), kerneltest.Out(kernel.I32, got, final...))
			if err != nil || !slices.Equal(got, want) {
				t.Fatalf("through %v to %v: got %v, %v, want %v", shapes, final, got, err, want)
			}
		}
	})
}
