package cudac_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/cudac"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/kernel"
)

// emit translates a kernel function of two bf16 arrays. It returns the values
// that Aligned needs to be multiples, and the text of each entry point.
func emit(t *testing.T, shape []int, body func(k *kernel.Builder, in, out *kernel.Buffer)) (s *cudac.Source, multiples []int64, entries map[string]string) {
	t.Helper()
	target := cudac.Target(90, 227<<10)
	args := []ir.Arg{{DType: kernel.BF16, Shape: shape, ReadOnly: true}, {DType: kernel.BF16, Shape: shape}}
	phase := kernel.Build("test", target, args, func(k *kernel.Builder, x []*kernel.Buffer) { body(k, x[0], x[1]) }).Phases[0]
	if err := phase.Kernel.VerifyFor(target); err != nil {
		t.Fatal(err)
	}
	s, entries = cudac.Emit(phase.Kernel), map[string]string{}
	for _, match := range regexp.MustCompile(`(?s)__launch_bounds__\(\d+\) (\w+)\((.*?)\n}`).FindAllStringSubmatch(s.Text, -1) {
		entries[match[1]] = match[2]
	}
	for _, number := range s.Multiples {
		multiples = append(multiples, phase.Params[number])
	}
	slices.Sort(multiples)
	return s, slices.Compact(multiples), entries
}

func requireCounts(t *testing.T, text string, want map[string]int) {
	t.Helper()
	for piece, count := range want {
		if got := strings.Count(text, piece); got != count {
			t.Fatalf("%q occurs %d times, want %d, in\n%s", piece, got, count, text)
		}
	}
}

func addFirstRow(k *kernel.Builder, in, out *kernel.Buffer) {
	k.Each(out.Shape(), func(at kernel.Index) { out.Store(in.Load(at...).Add(in.Load(k.Int(0), at[1])), at...) })
}

func TestAlignedRowsMoveInWholeVectors(t *testing.T) {
	_, multiples, entries := emit(t, []int{77, 1000}, addFirstRow)
	if !slices.Equal(multiples, []int64{1000}) {
		t.Errorf("Aligned needs multiples in %v, want only the row's length", multiples)
	}
	requireCounts(t, entries[cudac.Aligned], map[string]int{".load(": 2, ".store(": 1, "Pack<u16, u32, 8>": 3, "else": 0, "__any_sync": 0})
	requireCounts(t, entries[cudac.General], map[string]int{"Pack": 0, "thread * 1 + 224": 1})
}

func TestTheTextDoesNotDependOnSizes(t *testing.T) {
	first, _, _ := emit(t, []int{77, 1000}, addFirstRow)
	if second, _, _ := emit(t, []int{5, 4097}, addFirstRow); first.Text != second.Text {
		t.Errorf("two shapes give\n%s\nand\n%s", first.Text, second.Text)
	}
}

func TestOnlyTheEndOfAnOddArrayMovesSingly(t *testing.T) {
	_, _, entries := emit(t, []int{1001}, func(k *kernel.Builder, in, out *kernel.Buffer) {
		k.Each(out.Shape(), func(at kernel.Index) { out.Store(in.Load(at...).Neg(), at...) })
	})
	requireCounts(t, entries[cudac.General], map[string]int{".load(": 1, ".store(": 1, "else": 2, "fits": 0})
}

func TestWhatMakesAWarpVoteOrWait(t *testing.T) {
	type value = kernel.Value
	cases := map[string]struct {
		body         func(k *kernel.Builder, x value, local *kernel.Buffer) value
		votes, waits int
	}{
		"arithmetic": {func(_ *kernel.Builder, x value, _ *kernel.Buffer) value { return x.Mul(x) }, 0, 0},
		"shuffle":    {func(_ *kernel.Builder, x value, _ *kernel.Buffer) value { return x.Exchange(1) }, 1, 0},
		"own local": {func(k *kernel.Builder, x value, local *kernel.Buffer) value {
			local.Store(x, k.Lane())
			return local.Load(k.Lane())
		}, 1, 1}, // for the warp's previous task
		"neighbour's local": {func(k *kernel.Builder, x value, local *kernel.Buffer) value {
			local.Store(x, k.Lane())
			return local.Load(k.Lane().Add(1))
		}, 1, 2},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			_, _, entries := emit(t, []int{9, 32}, func(k *kernel.Builder, in, out *kernel.Buffer) {
				k.Parallel([]int{9}, func(task kernel.Index) {
					x, local := in.Load(task[0], k.Lane()), k.Local(kernel.F32, 64)
					k.If(x.Greater(0), func() { out.Store(c.body(k, x, local), task[0], k.Lane()) })
				})
			})
			requireCounts(t, entries[cudac.General], map[string]int{"__any_sync": c.votes, "__syncwarp": c.waits})
		})
	}
}

func TestLargeLocalsLeaveSharedMemory(t *testing.T) {
	for length, want := range map[int]bool{4096: false, 4097: true} {
		s, _, _ := emit(t, []int{length}, func(k *kernel.Builder, in, out *kernel.Buffer) {
			k.Parallel([]int{1}, func(kernel.Index) {
				local := k.Local(kernel.F32, length)
				k.Across(length, func(i kernel.Value) { local.Store(in.Load(i), i) })
				out.Store(local.Load(k.Int(5)), k.Int(0))
			})
		})
		if s.Scratch != want {
			t.Errorf("%d floats are in scratch memory: %v", length, s.Scratch)
		}
	}
}

func TestPrefetchingAHookLeavesOutWhatItBroadcasts(t *testing.T) {
	args := []ir.Arg{{DType: kernel.F32, Shape: []int{64, 32}}, {DType: kernel.F32, Shape: []int{32}, ReadOnly: true}}
	program := kernel.Build("test", cudac.Target(90, 227<<10), args, func(k *kernel.Builder, x []*kernel.Buffer) {
		scaled := k.Source("test", kernel.F32, x[0].Shape(), func(at kernel.Index) kernel.Value { return x[0].Load(at...).Mul(x[1].Load(at[1])) })
		k.Parallel([]int{64}, func(row kernel.Index) { scaled.PrefetchAnywhere(row[0], k.Lane()) })
	})
	requireCounts(t, cudac.Emit(program.Phases[0].Kernel).Text, map[string]int{"prefetch(&": 1})
}
