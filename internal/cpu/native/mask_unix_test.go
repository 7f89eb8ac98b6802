//go:build unix

package native_test

import (
	"bytes"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/internal/cpu/native"
	"github.com/kiln/kiln/internal/ir"
)

// A few elements end a page, and the lanes that are masked off lie in a forbidden one.
func TestClearedLanesTouchNoMemory(t *testing.T) {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 2*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(memory) }()
	if err := unix.Mprotect(memory[page:], unix.PROT_NONE); err != nil {
		t.Fatal(err)
	}
	onEachTarget(t, func(t *testing.T, isa native.ISA, lanes int) {
		count := min(3, lanes-1)
		for size := 1; size <= min(8, isa.Target().VectorBytes/lanes); size *= 2 {
			typ := ir.I32
			if size == 8 {
				typ = ir.I64
			}
			s := sketch{Kernel: ir.Kernel{Lanes: lanes, Buffers: []ir.Buffer{{ElemSize: size}}}}
			zero, lane := s.constant(ir.Int, 0), s.emit(ir.Lane, typ, 0)
			next := s.op(ir.Add, lane, s.constant(typ, 1))
			// An emitter may know the lanes of the first mask, and hardly those of the second.
			mask := s.emit(ir.Less, ir.Mask, 0, lane, s.constant(typ, int64(count)))
			s.access(ir.Store, ir.Void, 0, 0, zero, s.op(ir.Add, s.access(ir.Load, typ, 0, 0, zero, mask), next), mask)
			mask = s.emit(ir.LessEqual, ir.Mask, 0, next, s.constant(typ, int64(count)))
			s.access(ir.Store, ir.Void, 0, 0, zero, s.access(ir.Load, typ, 0, 0, zero, mask), mask)
			s.access(ir.Scatter, ir.Void, 0, 0, zero, lane, s.op(ir.Add, s.access(ir.Gather, typ, 0, 0, zero, lane, mask), next), mask)
			code := compile(t, s.finish(t, isa), isa)

			got, want := memory[page-count*size:page], make([]byte, count*size)
			clear(got)
			for i := range count {
				want[i*size] = byte(2*i + 2)
			}
			code.Run([]unsafe.Pointer{unsafe.Pointer(&got[0])}, nil, unsafe.Pointer(&aligned(code.ScratchBytes())[0]), 0, 0)
			if !bytes.Equal(got, want) {
				t.Errorf("%d-byte elements are %v, want %v", size, got, want)
			}
		}
	})
}
