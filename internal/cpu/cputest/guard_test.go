package cputest_test

import (
	"bytes"
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/cpu"
	"github.com/kiln/kiln/internal/cpu/cputest"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
)

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

// storeZero stores a zero byte at the offset that is its parameter.
func storeZero() *ir.Kernel {
	offset, zero := &ir.Instr{Op: ir.Param, Type: ir.Int}, &ir.Instr{Op: ir.Const, Type: ir.I32}
	k := &ir.Kernel{
		Lanes:   16,
		Buffers: []ir.Buffer{{ElemSize: 1}},
		Body:    []*ir.Instr{offset, zero, {Op: ir.StoreOne, Args: []*ir.Instr{offset, zero}}},
	}
	k.Number()
	return k
}

func TestOverrunsPanic(t *testing.T) {
	d := cputest.Guard(must(cpu.Open("interp")))
	p := must(d.Compile(storeZero()))
	for _, size := range []int{10, 1 << 20} {
		for offset, overruns := range map[int]bool{-1: true, 0: false, size - 1: false, size: true, size + 200: true} {
			m := must(d.Alloc(size))
			runtime.GC()
			message := func() (message any) {
				defer func() { message = recover() }()
				// An argument may point into the middle of an allocation.
				p.Launch(device.Launch{Args: []unsafe.Pointer{unsafe.Add(m.Ptr, 4)}, Params: []int64{int64(offset - 4)}, Tasks: 1})
				return nil
			}()
			want := fmt.Sprintf("byte %d of the %d-byte allocation", offset, size)
			if overruns != (message != nil) || overruns && !strings.Contains(fmt.Sprint(message), want) {
				t.Errorf("writing %s: panic %v", want, message)
			}
			runtime.KeepAlive(m)
		}
	}
}

func TestMemoryIsPoisoned(t *testing.T) {
	d := cputest.Guard(must(cpu.Open("")))
	for _, size := range []int{0, 7, 5000, 5000, 100_000, 100_000} {
		m := must(d.Alloc(size))
		if n := bytes.Count(m.Bytes(), []byte{0xFF}); n != size {
			t.Errorf("%d of %d bytes are poisoned", n, size)
		}
		clear(m.Bytes())
		d.Free(m)
	}
}

func TestBadRequestsFail(t *testing.T) {
	d := cputest.Guard(must(cpu.Open("interp")))
	for _, size := range []int{-1, 1 << 60, math.MaxInt} {
		if _, err := d.Alloc(size); err == nil {
			t.Errorf("Alloc(%d) succeeded", size)
		}
	}
	k := storeZero()
	k.Buffers = nil
	if _, err := d.Compile(k); err == nil {
		t.Error("a malformed kernel compiled")
	}
}
