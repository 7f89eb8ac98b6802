// Package native runs kernels as machine code, and holds what the emitters of
// all instruction sets have in common.
//
// The code is a leaf function that leaves the stack alone. The worker's scratch
// memory holds the local buffers and then a frame, which starts with the fault
// code and takes whatever does not fit in registers.
package native

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"github.com/kiln/kiln/internal/cpu/execmem"
	"github.com/kiln/kiln/internal/ir"
)

// ISA is an instruction set and its emitter, which works on any processor.
type ISA interface {
	fmt.Stringer
	// Supported reports whether this processor and operating system can run its code.
	Supported() bool
	Target() ir.Target
	Translate(k *ir.Kernel) Image
}

// Image is a kernel's machine code, to be placed at the start of a page.
type Image struct {
	Bytes      []byte
	TextBytes  int // the instructions, which constants follow
	FrameBytes int
}

// MaxLocalBytes keeps the frame within reach of a 32-bit displacement.
const MaxLocalBytes = 1 << 30

// FrameOffset returns where in scratch memory a kernel's frame lies.
func FrameOffset(k *ir.Kernel) int { return wholeLines(k.LocalBytes) }

func wholeLines(bytes int) int { return (bytes + 63) &^ 63 }

// Code is a compiled kernel. Workers may run it at the same time, each with
// its own scratch memory.
type Code struct {
	block               *execmem.Block
	frame, scratchBytes int
	args, params        int // how many the code reads
}

// Compile translates a numbered kernel. The result can run only if isa is supported.
func Compile(k *ir.Kernel, isa ISA) (*Code, error) {
	if full := isa.Target().VectorBytes / 4; k.Lanes != full && k.Lanes != full/2 {
		return nil, fmt.Errorf("%v needs a kernel of %d or %d lanes, not %d", isa, full, full/2, k.Lanes)
	}
	if k.LocalBytes > MaxLocalBytes {
		return nil, fmt.Errorf("local buffers take %d bytes, and the limit is %d", k.LocalBytes, MaxLocalBytes)
	}
	image := isa.Translate(k)
	block, err := execmem.New(image.Bytes)
	if err != nil {
		return nil, err
	}
	if os.Getenv("KILN_PERFMAP") == "1" {
		if err := announce(block, image.TextBytes, fmt.Sprintf("kiln_%v_%d_instructions", isa, k.Count)); err != nil {
			return nil, fmt.Errorf("KILN_PERFMAP is set: %w", err)
		}
	}
	code := &Code{block: block, frame: FrameOffset(k), scratchBytes: FrameOffset(k) + wholeLines(image.FrameBytes)}
	code.args, code.params = countInputs(k)
	return code, nil
}

func countInputs(k *ir.Kernel) (args, params int) {
	for _, b := range k.Buffers {
		if !b.Local {
			args = max(args, b.Arg+1)
		}
	}
	ir.Walk(k.Body, func(in *ir.Instr) {
		if in.Op == ir.Param {
			params = max(params, int(in.Imm)+1)
		}
	})
	return args, params
}

// announce names code in the file where Linux's perf looks for symbols.
func announce(block *execmem.Block, size int, name string) error {
	file, err := os.OpenFile(fmt.Sprintf("/tmp/perf-%d.map", os.Getpid()), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%x %x %s\n", block.Entry(), size, name)
	return errors.Join(err, file.Close())
}

// ScratchBytes returns how much scratch memory Run needs.
func (c *Code) ScratchBytes() int { return c.scratchBytes }

// Run runs the kernel on the tasks from lo to below hi, with scratch memory
// aligned to 64 bytes. It returns the largest fault code reached, or 0.
func (c *Code) Run(args []unsafe.Pointer, params []int64, scratch unsafe.Pointer, lo, hi int) (fault int) {
	if len(args) < c.args || len(params) < c.params {
		panic(fmt.Sprintf("native: the kernel needs %d arguments and %d parameters, but got %d and %d",
			c.args, c.params, len(args), len(params)))
	}
	reported := (*int64)(unsafe.Add(scratch, c.frame))
	*reported = 0
	jump(c.block.Entry(), unsafe.SliceData(args), unsafe.SliceData(params), scratch, lo, hi)
	runtime.KeepAlive(c)
	return int(*reported)
}
