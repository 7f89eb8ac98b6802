package cuda_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/cudatest"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/kerneltest"
	"github.com/kiln/kiln/kernel"
)

// matchesInterpreter runs a kernel function from random numbers to as many
// zeros, on the card and in the interpreter.
func matchesInterpreter(t *testing.T, dtype kernel.DType, size int, body func(k *kernel.Builder, in, out *kernel.Buffer)) {
	t.Helper()
	in := make([]byte, size*dtype.Size())
	for i, r := 0, rand.New(rand.NewPCG(1, 2)); i < len(in); i++ {
		in[i] = byte(r.IntN(0x78)) // never a NaN, whose payload may differ
	}
	run := func(d device.Device) []byte {
		out := make([]byte, len(in))
		must(t, kerneltest.Run(t, d, func(k *kernel.Builder, x []*kernel.Buffer) { body(k, x[0], x[1]) },
			kerneltest.In(dtype, in, size), kerneltest.Out(dtype, out, size)))
		return out
	}
	d := underlying(t, card(t))
	got, want := run(d), run(cudatest.Interpreter(d.Target()))
	if slices.Max(want) == 0 {
		t.Fatal("the kernel stores nothing")
	}
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("element %d of %v differs from the interpreter's", i/dtype.Size(), dtype)
		}
	}
}

func TestVectorAccessesAtAnyAlignment(t *testing.T) {
	for _, dtype := range []kernel.DType{kernel.U8, kernel.BF16, kernel.F32, kernel.I64} {
		for _, c := range [][4]int{{512, 520, 8, 16}, {300, 304, 8, 16}, {512, 517, 8, 16}, {512, 520, 3, 16}, {301, 311, 5, 2}, {40, 48, 8, 16}} {
			width, stride, from, to := c[0], c[1], c[2], c[3]
			t.Run(fmt.Sprint(dtype, c), func(t *testing.T) {
				t.Parallel()
				matchesInterpreter(t, dtype, 8*stride, func(k *kernel.Builder, in, out *kernel.Buffer) {
					k.Each([]int{7, width}, func(at kernel.Index) {
						i := at[0].Mul(stride).Add(at[1])
						out.Store(in.Load(i.Add(from)).Max(in.Load(at[0])), i.Add(to))
					})
				})
			})
		}
	}
}

func TestThreadsOfSeveralLanes(t *testing.T) {
	for _, c := range [][2]int{{1, 1024}, {2, 1024}, {2, 1023}, {8, 1024}, {8, 1023}} {
		threadLanes, width := c[0], c[1]
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			matchesInterpreter(t, kernel.I32, 3*16*width, func(k *kernel.Builder, in, out *kernel.Buffer) {
				in, out = in.Reshape(3, 16, width), out.Reshape(3, 16, width)
				k.Groups(kernel.Group{Grid: []int{3}, Subgroups: 2, ThreadLanes: threadLanes}, func(task kernel.Index, subgroup kernel.Value) {
					shared := k.Local(kernel.I32, 2, 8, 2048) // more than a block gets without asking
					row, column := k.Lane().Div(32), k.Lane().Mod(32)
					x := in.Load(task[0], subgroup.Mul(8).Add(row), column.Add(64))
					for distance := 1; distance < k.Lanes(); distance *= 2 {
						x = x.Mul(3).Add(x.Exchange(distance))
					}
					if k.Lanes() <= 64 { // the code grows with the square
						rows := make([]kernel.Value, k.Lanes())
						for i := range rows {
							rows[i] = x.Mul(i + 1)
						}
						x = k.Transpose(rows)[k.Lanes()*2/3]
					}
					shared.Store(x, subgroup, row, column.Add(2016))
					k.Barrier()
					x = shared.Load(k.Int(1).Sub(subgroup), row, column.Add(2016))
					k.If(column.Less(21), func() { out.Store(x, task[0], subgroup.Mul(8).Add(row), column) })
				})
			})
		})
	}
}

func TestMoreThan65535Groups(t *testing.T) {
	const groups = 70_001
	matchesInterpreter(t, kernel.U8, groups, func(k *kernel.Builder, in, out *kernel.Buffer) {
		k.Groups(kernel.Group{Grid: []int{groups}, Subgroups: 1}, func(task kernel.Index, _ kernel.Value) {
			out.Store(in.Load(task...).Add(1), task...)
		})
	})
}
