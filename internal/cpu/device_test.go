package cpu

import (
	"strings"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/cache"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/kernel"
)

func TestOpen(t *testing.T) {
	var fastest device.Launcher
	for _, isa := range ISAs() {
		d, err := Open(isa)
		if err != nil {
			if isa == "interp" || !strings.Contains(err.Error(), "cpu:"+isa+" is not available") {
				t.Errorf("Open(%q): %v", isa, err)
			}
			continue
		}
		if again, _ := Open(isa); again != d || d.Name() != "cpu:"+isa {
			t.Errorf("Open(%q) gave %s, and then %s", isa, d.Name(), again.Name())
		}
		if fastest == nil {
			fastest = d
		}
	}
	if d, err := Open(""); d != fastest {
		t.Errorf("the default is %v, %v; want %s", d, err, fastest.Name())
	}
	if _, err := Open("mmx"); err == nil || !strings.Contains(err.Error(), `"mmx": choose from avx512, avx2, neon, interp`) {
		t.Errorf("Open(mmx): %v", err)
	}
}

func TestCompileAndLaunch(t *testing.T) {
	const n = 100_003
	for _, isa := range ISAs() {
		d, err := Open(isa)
		if err != nil {
			continue
		}
		programs = cache.New[programKey, *program](8, 1<<20)
		out, err := d.Alloc(4 * n)
		if err != nil {
			t.Fatal(err)
		}
		launches, kernels := device.Launches.Load(), device.Kernels.Load()
		for _, factor := range []int{3, 5, 3} {
			phase := kernel.Build("ramp", d.Target(), []ir.Arg{{DType: kernel.I32, Shape: []int{n}}}, func(k *kernel.Builder, args []*kernel.Buffer) {
				k.Each([]int{n}, func(at kernel.Index) { args[0].Store(at[0].Mul(factor), at...) })
			}).Phases[0]
			p, err := d.Compile(phase.Kernel)
			if err != nil {
				t.Fatal(err)
			}
			p.Launch(device.Launch{Args: []unsafe.Pointer{out.Ptr}, Params: phase.Params, Tasks: phase.Tasks, Cost: phase.Cost})
			for i, x := range unsafe.Slice((*int32)(out.Ptr), n) {
				if int(x) != factor*i {
					t.Fatalf("%s: element %d is %d, want %d", isa, i, x, factor*i)
				}
			}
		}
		d.Free(out)
		want := int64(2)
		if d.Target().GPU {
			want = 1 // the factor is a parameter
		}
		if l, k := device.Launches.Load()-launches, device.Kernels.Load()-kernels; l != 3 || k != want {
			t.Errorf("%d launches of %d kernels, want 3 of %d", l, k, want)
		}
	}
}
