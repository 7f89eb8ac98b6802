// Package cudatest lets tests check CUDA's kernels with no GPU. Importing it
// adds the devices "cuda:80" and "cuda:90", which stand in for cards of those
// compute capabilities: they compile every kernel with NVRTC, and then run it
// on the interpreter.
package cudatest

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	_ "github.com/kiln/kiln/device/cuda" // for the real cards
	"github.com/kiln/kiln/internal/cpu"
	"github.com/kiln/kiln/internal/cudac"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/nvidia"
	"github.com/kiln/kiln/kernel"
)

// standIns are an A100 and an H100.
var standIns = map[int]*standIn{80: newStandIn(80, 163<<10), 90: newStandIn(90, 227<<10)}

var compiler = sync.OnceValues(func() (*nvidia.Compiler, error) { return nvidia.LoadCompiler(nvidia.NewestMajor) })

func init() {
	openCard := device.Lookup("cuda")
	device.Register("cuda", func(index int) (device.Accelerator, error) {
		if standIns[index] == nil {
			return openCard(index)
		}
		_, err := compiler()
		return standIns[index], err
	})
}

// Compiler returns NVRTC. Without it, t is skipped, or fails if CI is true.
func Compiler(t testing.TB) *nvidia.Compiler {
	t.Helper()
	c, err := compiler()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return c
}

// Interpreter returns a device that runs a target's kernels, and a plain kernel
// for each of its vendor's products, on the interpreter.
func Interpreter(target ir.Target) device.Device {
	simt, _ := cpu.Open("simt") // it is always there
	return &interpreter{simt, target}
}

type interpreter struct {
	device.Device
	target ir.Target
}

func (d *interpreter) Target() ir.Target { return d.target }

func (d *interpreter) Link(steps []device.Step) (device.Routine, error) {
	steps = outOfOrder(steps)
	for i := range steps {
		st := &steps[i]
		st.Phases = slices.Clone(st.Phases)
		for j, p := range st.Phases {
			if p.Product != nil {
				st.Phases[j] = d.multiply(p.Product, st.Args)
			}
		}
	}
	return d.Device.Link(steps)
}

// outOfOrder runs each step as late as those that must follow it allow, since a card
// may. Steps that can fail or need the host keep their places.
func outOfOrder(steps []device.Step) (ordered []device.Step) {
	done := make([]bool, len(steps))
	var run func(i int)
	run = func(i int) {
		if !done[i] {
			done[i] = true
			for _, earlier := range steps[i].After {
				run(earlier)
			}
			ordered = append(ordered, steps[i])
		}
	}
	runBefore := func(end int) {
		for i := end - 1; len(ordered) < end; i-- {
			run(i)
		}
	}
	for i, st := range steps {
		if st.Faults || slices.ContainsFunc(st.Phases, func(p ir.Phase) bool { return p.Host != nil || p.Direct != nil }) {
			runBefore(i)
			run(i)
		}
	}
	runBefore(len(steps))
	return ordered
}

// multiply checks that a product's matrices lie as vendors need, and computes it.
func (d *interpreter) multiply(p *ir.Product, refs []device.Ref) ir.Phase {
	args := make([]ir.Arg, len(refs))
	for i, ref := range refs {
		args[i] = ir.Arg{DType: p.DType, Shape: []int{ref.Size / p.DType.Size()}}
	}
	program := kernel.Build("product", d.target, args, func(k *kernel.Builder, buffers []*kernel.Buffer) {
		place := func(m ir.Matrix, rows, columns int, batch, row, column kernel.Value) kernel.Value {
			if (m.ColumnStride != 1 || m.RowStride < columns) && (m.RowStride != 1 || m.ColumnStride < rows) {
				panic(fmt.Sprintf("cudatest: no vendor takes a %d×%d matrix at %+v", rows, columns, m))
			}
			return batch.Mul(m.BatchStride).Add(row.Mul(m.RowStride)).Add(column.Mul(m.ColumnStride)).Add(m.Offset)
		}
		k.Each([]int{p.Batch, p.M, p.N}, func(at kernel.Index) {
			sum := k.Var(k.Const(p.DType.Computed(), 0))
			k.For(0, p.K, func(i kernel.Value) {
				a := buffers[p.A.Arg].Load(place(p.A, p.M, p.K, at[0], at[1], i))
				b := buffers[p.B.Arg].Load(place(p.B, p.K, p.N, at[0], i, at[2]))
				sum.Set(a.MulAdd(b, sum.Get()))
			})
			if p.Bias != nil {
				sum.Set(sum.Get().Add(buffers[p.Bias.Arg].Load(at[2].Add(p.Bias.Offset))))
			}
			buffers[p.C.Arg].Store(sum.Get(), place(p.C, p.M, p.N, at[0], at[1], at[2]))
		})
	})
	if len(program.Faults) > 0 {
		panic(fmt.Sprintf("cudatest: %+v strays from its arguments", p))
	}
	return program.Phases[0]
}

type standIn struct {
	device.Device
	capability int
	compiled   sync.Map // of each kernel's key, a func() error
}

func newStandIn(capability, sharedBytes int) *standIn {
	target := cudac.Target(capability, sharedBytes)
	target.VendorProduct = true
	return &standIn{Device: Interpreter(target), capability: capability}
}

func (s *standIn) Name() string        { return fmt.Sprint("cuda:", s.capability) }
func (s *standIn) Description() string { return "NVRTC and the interpreter" }
func (s *standIn) Software() bool      { return true }

func (s *standIn) Link(steps []device.Step) (device.Routine, error) {
	var all sync.WaitGroup
	failures := make([]error, len(steps))
	for i, st := range steps {
		all.Go(func() {
			for _, p := range st.Phases {
				if p.Kernel != nil {
					failures[i] = cmp.Or(failures[i], s.compile(p.Kernel))
				}
			}
		})
	}
	all.Wait()
	if err := cmp.Or(failures...); err != nil {
		return nil, err
	}
	return s.Device.Link(steps)
}

func (s *standIn) compile(k *ir.Kernel) error {
	once, _ := s.compiled.LoadOrStore(k.Key(), sync.OnceValue(func() error {
		nvrtc, err := compiler()
		if err = cmp.Or(err, k.VerifyFor(s.Target())); err == nil {
			_, err = nvrtc.Compile(cudac.Emit(k).Text, s.capability, cudac.Options)
		}
		return err
	}))
	return once.(func() error)()
}
