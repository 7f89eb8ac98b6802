package cuda

import (
	"cmp"
	"runtime"
	"unsafe"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/nvidia"
)

// A product is the work of calling cuBLASLt. It runs even after a fault, which
// is harmless, since plans write variables in place only with kernels.
type product struct {
	gpu       *gpu
	prepared  *nvidia.Product
	addresses [3]uint64
}

// newProducts returns the commands for a product, a piece of its batch in each.
func (g *gpu) newProducts(whole ir.Product, args []device.Ref) (commands []*command, err error) {
	size := whole.DType.Size()
	for first := 0; first < whole.Batch; first += nvidia.MaxBatch {
		p, spec := &product{gpu: g}, whole
		spec.Batch = min(whole.Batch-first, nvidia.MaxBatch)
		c := &command{work: p, addresses: p.addresses[:]}
		for _, m := range []*ir.Matrix{&spec.A, &spec.B, &spec.C} {
			m.Offset += args[m.Arg].Offset/size + first*m.BatchStride
			c.refs = append(c.refs, device.Ref{Slot: args[m.Arg].Slot, Offset: m.Offset * size})
		}
		err := g.doMakingRoom(func() (err error) {
			p.prepared, err = g.blas.Prepare(spec)
			return err
		})
		if err != nil {
			return nil, err
		}
		runtime.AddCleanup(p, (*nvidia.Product).Destroy, p.prepared)
		commands = append(commands, c)
	}
	return commands, nil
}

func (p *product) enqueue(stream uintptr) error {
	defer runtime.KeepAlive(p)
	return p.prepared.Enqueue(stream, uintptr(p.addresses[0]), uintptr(p.addresses[1]), uintptr(p.addresses[2]))
}

// capture lends a graph of what the library launches. Only the library knows
// where its kernels take addresses, so changing one means asking it again.
func (p *product) capture(use func(child uintptr) error) error {
	stream := p.gpu.captureStream
	if err := driver.StreamBeginCapture.Call(stream, nvidia.CaptureRelaxed); err != nil {
		return err
	}
	var child uintptr
	err := cmp.Or(p.enqueue(stream), driver.StreamEndCapture.Call(stream, uintptr(unsafe.Pointer(&child))))
	if err == nil {
		err = use(child)
	}
	return cmp.Or(err, driver.GraphDestroy.Call(child))
}

func (p *product) addNode(graph uintptr, after []uintptr) (node uintptr, err error) {
	err = p.capture(func(child uintptr) error {
		return driver.GraphAddChildGraphNode.Create(&node, graph, uintptr(unsafe.Pointer(unsafe.SliceData(after))), uintptr(len(after)), child)
	})
	return node, err
}

func (p *product) updateNode(executable, node uintptr) error {
	return p.capture(func(child uintptr) error {
		return driver.GraphExecChildGraphNodeSetParams.Call(executable, node, child)
	})
}
