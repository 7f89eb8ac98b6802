package cudac

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/ir"
)

// A team's products are wgmma instructions. Those that follow one another make a
// batch, which runs in the background until something needs its sums.

// multiplyInTeam starts a batch.
func (e *emitter) multiplyInTeam(batch []*ir.Instr) {
	var sums []*ir.Instr
	for _, in := range batch {
		for _, sum := range in.Sums() {
			if !slices.Contains(sums, sum) {
				sums = append(sums, sum)
			}
		}
	}
	// Products with the same shape and sums run in order, so they need not wait for one another.
	if last := len(e.batches) - 1; last < 0 || !slices.Equal(e.batches[last], sums) {
		e.awaitSums(sums)
		e.pin(sums)
	}
	for _, in := range batch {
		e.line("pin(%s);", e.value(in.Args[1], 0))
	}
	e.line("begin_products();")
	for _, in := range batch {
		e.wgmma(in)
	}
	e.line("commit_products();")
	e.batches = append(e.batches, sums)
}

func (e *emitter) wgmma(in *ir.Instr) {
	f, n := ir.TeamFactorOf(in.Imm), len(in.Sums())
	places, sums := make([]string, n), make([]string, n)
	for i, sum := range in.Sums() {
		places[i], sums[i] = fmt.Sprint("%", i), fmt.Sprintf(`"+f"(%s)`, e.value(sum, 0))
	}
	dtype, transposed := "bf16", 0
	if f.F16 {
		dtype = "f16"
	}
	if f.ByRows {
		transposed = 1
	}
	// These are the upper fields of a matrix descriptor.
	fields := uint64(f.Down)<<16 | uint64(f.Across)<<32
	if f.Swizzled {
		fields = 1<<16 | uint64(max(f.Down, f.Across))<<32 | 1<<62
	}
	e.line(`asm volatile("wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%[2]s {%s}, {%%%d,%%%d,%%%d,%%%d}, %%%d, 1, 1, 1, %d;" : %s : PARTS("r", %s), "l"(descriptor(%s, %#xull)));`,
		2*n, dtype, strings.Join(places, ","), n, n+1, n+2, n+3, n+4, transposed, strings.Join(sums, ", "), e.value(in.Args[1], 0), e.value(in.Args[0], 0), fields)
}

// awaitProducts waits for the batches that must end before an instruction.
func (e *emitter) awaitProducts(in *ir.Instr) {
	if in.Op.HasBody() || in.Op == ir.Barrier {
		e.awaitBatches(len(e.batches))
	} else {
		e.awaitSums(in.Args)
	}
}

func (e *emitter) awaitSums(needed []*ir.Instr) {
	for i, sums := range slices.Backward(e.batches) {
		if slices.ContainsFunc(needed, func(in *ir.Instr) bool { return slices.Contains(sums, in) }) {
			e.awaitBatches(i + 1)
			return
		}
	}
}

// awaitBatches waits for the oldest few.
func (e *emitter) awaitBatches(count int) {
	if count > 0 {
		e.line("await_products<%d>();", len(e.batches)-count)
		done := slices.Concat(e.batches[:count]...)
		e.batches = e.batches[count:]
		running := slices.Concat(e.batches...)
		e.pin(slices.DeleteFunc(done, func(sum *ir.Instr) bool { return slices.Contains(running, sum) }))
	}
}

func (e *emitter) pin(sums []*ir.Instr) {
	for _, sum := range sums {
		e.line("pin(%s);", e.value(sum, 0))
	}
}
