package gputest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/internal/matmul"
	"github.com/kiln/kiln/kernel"
)

// agree runs a kernel function on the GPU and in the interpreter. It is given
// random integers, and must store the same in as many zeros.
func agree(t *testing.T, shape []int, body func(k *kernel.Builder, in, out *kernel.Buffer)) {
	t.Helper()
	size, r := 1, rand.New(rand.NewPCG(3, 4))
	for _, extent := range shape {
		size *= extent
	}
	in := make([]int32, size)
	for i := range in {
		in[i] = r.Int32()
	}
	eachGPU(t, func(t *testing.T, gpu device.Accelerator, interpreter device.Device) {
		results := func(d device.Device) []int32 {
			out := make([]int32, size)
			must(t, kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) { body(k, x[0], x[1]) },
				kerneltest.In(kernel.I32, in, shape...), kerneltest.Out(kernel.I32, out, shape...)))
			return out
		}
		got, want := results(gpu), results(interpreter)
		if slices.Max(want) == slices.Min(want) {
			t.Fatal("the kernel stores nothing of interest")
		}
		for i := range got {
			if got[i] != want[i] {
				t.Fatalf("element %d is %d, want %d", i, got[i], want[i])
			}
		}
	})
}

func TestLanesExchangeValues(t *testing.T) {
	agree(t, []int{9, 32}, func(k *kernel.Builder, in, out *kernel.Buffer) {
		k.Parallel([]int{9}, func(task kernel.Index) {
			x := in.Load(task[0], k.Lane())
			wide := x.Cast(kernel.I64).Mul(1 << 20).FoldLanes(func(a, b value) value { return a.Max(b) })
			out.Store(x.Exchange(4).Add(wide.ShiftRight(25).Cast(kernel.I32)), task[0], k.Lane())
		})
	})
	agree(t, []int{32, 32}, func(k *kernel.Builder, in, out *kernel.Buffer) {
		k.Parallel([]int{1}, func(kernel.Index) {
			rows := make([]value, 32)
			for i := range rows {
				rows[i] = in.Load(k.Int(i), k.Lane())
			}
			out.Store(k.Transpose(rows)[21], k.Int(0), k.Lane())
		})
	})
}

func TestLanesSeeEachOthersLocalStores(t *testing.T) {
	for _, c := range []struct {
		dtype  kernel.DType
		length int
	}{{kernel.I32, 100}, {kernel.U8, 77}, {kernel.BF16, 9001}, {kernel.I64, 3000}} {
		t.Run(fmt.Sprint(c.dtype, c.length), func(t *testing.T) {
			agree(t, []int{5, c.length}, func(k *kernel.Builder, in, out *kernel.Buffer) {
				k.Parallel([]int{5}, func(task kernel.Index) {
					a, b := k.Local(c.dtype, c.length), k.Local(c.dtype, c.length)
					k.Across(c.length, func(i value) { a.Store(in.Load(task[0], i), i) })
					k.For(0, 3, func(value) {
						k.Across(c.length, func(i value) { b.Store(a.Load(k.Int(c.length-1).Sub(i)), i) })
						k.Across(c.length, func(i value) { a.Store(b.Load(i.Add(13).Mod(c.length)), i) })
					})
					k.Across(c.length, func(i value) { out.Store(a.Load(i), task[0], i) })
				})
			})
		})
	}
}

func TestTasksTakeTurnsWithScratchMemory(t *testing.T) {
	const tasks, length = 150, 1 << 18
	agree(t, []int{tasks, 32}, func(k *kernel.Builder, in, out *kernel.Buffer) {
		k.Parallel([]int{tasks}, func(task kernel.Index) {
			local := k.Local(kernel.I32, length)
			local.Store(in.Load(task[0], k.Lane()), k.Lane().Mul(length/32))
			out.Store(local.Load(k.Int(31).Sub(k.Lane()).Mul(length/32)), task[0], k.Lane())
		})
	})
}

func TestAllLanesUpdateOneElementOnce(t *testing.T) {
	agree(t, []int{40}, func(k *kernel.Builder, in, out *kernel.Buffer) {
		k.Parallel([]int{40}, func(task kernel.Index) {
			k.For(0, 5, func(value) { out.Store(out.Load(task...).Add(in.Load(task...)), task...) })
		})
	})
}

// The place is a vector here, though it is the same in every lane.
func TestAllLanesUpdateAComputedPlaceOnce(t *testing.T) {
	agree(t, []int{40}, func(k *kernel.Builder, in, out *kernel.Buffer) {
		k.Each([]int{1}, func(kernel.Index) {
			k.For(0, 40, func(i value) {
				place := in.Load(i).And(7)
				out.Store(out.Load(place).Add(in.Load(i)), place)
			})
		})
	})
}

func TestTheLastLaneToScatterWins(t *testing.T) {
	agree(t, []int{7, 100}, func(k *kernel.Builder, in, out *kernel.Buffer) {
		k.Parallel([]int{7}, func(task kernel.Index) {
			k.Across(100, func(i value) {
				x := in.Load(task[0], i)
				k.If(x.And(3).Greater(0), func() { out.Store(x, task[0], x.ShiftRight(8).And(15)) })
			})
		})
	})
}

func TestNarrowStoresLeaveTheirNeighbours(t *testing.T) { eachGPU(t, storeSomeBytes) }

func storeSomeBytes(t *testing.T, gpu device.Accelerator, _ device.Device) {
	const n = 100_003
	got := slices.Repeat([]uint8{7}, n)
	must(t, kerneltest.Run(t, gpu, func(k *kernel.Builder, x []*kernel.Buffer) {
		k.Each([]int{n}, func(at kernel.Index) {
			i := at[0].Mul(1009).Mod(n)
			k.If(i.Mod(5).Greater(0), func() { x[0].Store(i, i) })
		})
	}, kerneltest.Out(kernel.U8, got, n)))
	for i, x := range got {
		if want := map[bool]uint8{true: uint8(i), false: 7}[i%5 > 0]; x != want {
			t.Fatalf("byte %d is %d, want %d", i, x, want)
		}
	}
}

// sketch writes random control flow that depends on the task, the subgroup and
// the lane, around shuffles and local memory.
type sketch struct {
	*rand.Rand
	k              *kernel.Builder
	task, subgroup value
	state          *kernel.Var
	local          *kernel.Buffer
}

func (s *sketch) mix(x value) { s.state.Set(s.state.Get().Mul(31).Add(x.Cast(kernel.I32))) }

// small returns an index below 4 that is the same in some set of threads.
func (s *sketch) small() value {
	sources := []value{s.task, s.subgroup, s.task.Add(s.subgroup), s.state.Get().ShiftRight(7).Cast(kernel.I64)}
	return sources[s.IntN(len(sources))].Add(s.IntN(4)).And(3)
}

func (s *sketch) statements(depth int) {
	for range 2 + s.IntN(2) {
		switch choice := s.IntN(3 + min(depth, 1)*3); choice {
		case 0:
			s.mix(s.state.Get().Exchange(1 << s.IntN(5)))
		case 1:
			s.local.Store(s.state.Get(), s.subgroup, s.k.Lane().Add(s.IntN(32)).Mod(32))
		case 2:
			s.mix(s.local.Load(s.subgroup, s.k.Lane().Mul(s.IntN(32)).Mod(32)))
		case 3:
			s.k.For(0, s.small(), func(i value) {
				s.mix(i)
				s.statements(depth - 1)
			})
		default:
			s.k.If(s.small().Less(1+s.IntN(3)), func() { s.statements(depth - 1) })
		}
	}
}

func TestRandomControlFlow(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			subgroups := 1 + int(seed%4)
			agree(t, []int{6, subgroups, 32}, func(k *kernel.Builder, in, out *kernel.Buffer) {
				k.Groups(kernel.Group{Grid: []int{6}, Subgroups: subgroups}, func(task kernel.Index, subgroup value) {
					first := in.Load(task[0], subgroup, k.Lane())
					s := &sketch{rand.New(rand.NewPCG(seed, 5)), k, task[0], subgroup, k.Var(first), k.Local(kernel.I32, subgroups, 32)}
					s.local.Store(first, subgroup, k.Lane())
					s.statements(2)
					k.Barrier()
					s.mix(s.local.Load(subgroup.Add(1).Mod(subgroups), k.Lane()))
					out.Store(s.state.Get(), task[0], subgroup, k.Lane())
				})
			})
		})
	}
}

// There is a shape for each tiling. Integers make any error show.
func TestMatrixProducts(t *testing.T) {
	for _, s := range [][4]int{{3, 4, 70, 4}, {1, 2, 150, 75}, {2, 75, 130, 3}, {2, 45, 67, 50}, {33, 70, 21, 65}, {33, 129, 19, 130}} {
		batch, m, depth, n := s[0], s[1], s[2], s[3]
		side := max(m, depth, n)
		t.Run(fmt.Sprint(s), func(t *testing.T) {
			agree(t, []int{batch, side, side}, func(k *kernel.Builder, in, out *kernel.Buffer) {
				a := k.Source("a", kernel.I32, []int{batch, m, depth}, func(at kernel.Index) value { return in.Load(at...) })
				b := k.Source("b", kernel.I32, []int{batch, depth, n}, func(at kernel.Index) value { return in.Load(at[0], at[2], at[1]) })
				matmul.Kernel(k, a, b, k.Sink("c", kernel.I32, []int{batch, m, n}, func(v value, at kernel.Index) { out.Store(v, at...) }))
			})
		})
	}
}
