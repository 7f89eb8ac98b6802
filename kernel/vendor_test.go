package kernel_test

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/cudac"
	"github.com/kiln/kiln/internal/errs"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/kernel"
)

func TestVendorProductTakesOnlyWhatItCan(t *testing.T) {
	target := cudac.Target(90, 227<<10)
	build := func(dtype kernel.DType, a, b []int) (p *ir.Program, taken bool) {
		args := []ir.Arg{{DType: dtype, Shape: a, ReadOnly: true}, {DType: dtype, Shape: b, ReadOnly: true}, {DType: dtype, Shape: []int{2, 4}}}
		p = kernel.Build("test", target, args, func(k *kernel.Builder, x []*kernel.Buffer) { taken = k.VendorProduct(x[0], x[1], x[2]) })
		return p, taken
	}
	declines := func(why string, dtype kernel.DType, depth int) {
		if p, taken := build(dtype, []int{2, depth}, []int{depth, 4}); taken || len(p.Phases) > 0 {
			t.Errorf("a product was taken %s", why)
		}
	}
	declines("with no vendor", kernel.F32, 3)
	target.VendorProduct = true
	declines("of integers", kernel.I32, 3)
	declines("of no terms", kernel.F32, 0)
	declines("of 2^31 terms", kernel.F32, 1<<31)

	want := ir.Product{
		DType: kernel.BF16, Batch: 1, M: 2, N: 4, K: 3,
		A: ir.Matrix{Arg: 0, RowStride: 3, ColumnStride: 1},
		B: ir.Matrix{Arg: 1, RowStride: 4, ColumnStride: 1},
		C: ir.Matrix{Arg: 2, RowStride: 4, ColumnStride: 1},
	}
	if p, taken := build(kernel.BF16, []int{2, 3}, []int{3, 4}); !taken || len(p.Phases) != 1 || *p.Phases[0].Product != want {
		t.Errorf("got the phases %+v, want only %+v", p.Phases, want)
	}
	err := errs.Try(func() { build(kernel.F32, []int{2, 3}, []int{5, 4}) })
	if err == nil || !strings.Contains(err.Error(), "[2 3] and [5 4]") {
		t.Errorf("shapes that do not match gave %v", err)
	}
}
