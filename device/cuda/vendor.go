package cuda

import (
	"cmp"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/nvidia"
)

// A vendorCall is the work of calling cuBLASLt or cuDNN. It runs even after a
// fault, which is harmless, since plans write variables in place only with kernels.
type vendorCall struct {
	gpu  *gpu
	call func(stream uintptr) error
}

// newProducts returns the commands for a product, a piece of its batch in each.
func (g *gpu) newProducts(whole ir.Product, args []device.Ref) (commands []*command, err error) {
	size := whole.DType.Size()
	for first := 0; first < whole.Batch; first += nvidia.MaxBatch {
		p, spec := &vendorCall{gpu: g}, whole
		spec.Batch = min(whole.Batch-first, nvidia.MaxBatch)
		c, matrices := &command{work: p, addresses: make([]uint64, 4)}, []*ir.Matrix{&spec.A, &spec.B, &spec.C}
		if whole.Bias != nil {
			matrices = append(matrices, new(*whole.Bias))
		}
		for _, m := range matrices {
			m.Offset += args[m.Arg].Offset/size + first*m.BatchStride
			c.refs = append(c.refs, device.Ref{Slot: args[m.Arg].Slot, Offset: m.Offset * size})
		}
		prepared, err := g.prepare(spec)
		if err != nil {
			return nil, err
		}
		p.call = func(stream uintptr) error {
			return prepared.Enqueue(stream, uintptr(c.addresses[0]), uintptr(c.addresses[1]), uintptr(c.addresses[2]), uintptr(c.addresses[3]))
		}
		commands = append(commands, c)
	}
	return commands, nil
}

// maxProducts is how many stay prepared when no routine uses them. Each takes productBytes or so.
const maxProducts, productBytes = 1024, 2048

// A product is destroyed once neither the cache nor a routine has it.
type product struct{ *nvidia.Product }

// prepare shares a product among all that differ only in where their matrices lie, if they are as aligned.
func (g *gpu) prepare(spec ir.Product) (*product, error) {
	for _, m := range []*ir.Matrix{&spec.A, &spec.B, &spec.C} {
		m.Arg, m.Offset = 0, m.Offset%(g.target.Alignment()/spec.DType.Size())
	}
	key := fmt.Sprint(spec.DType, spec.Batch, spec.M, spec.N, spec.K, spec.A, spec.B, spec.C, spec.Bias != nil)
	p, ok := g.products.Get(key)
	if ok {
		return p, nil
	}
	p = new(product)
	err := g.doMakingRoom(func() (err error) {
		p.Product, err = g.blas.Prepare(spec)
		return err
	})
	if err != nil {
		return nil, err
	}
	runtime.AddCleanup(p, (*nvidia.Product).Destroy, p.Product)
	return g.products.Add(key, p, productBytes), nil
}

func (p *vendorCall) enqueue(stream uintptr) error {
	defer runtime.KeepAlive(p)
	return p.call(stream)
}

// capture lends a graph of what the library launches. Only the library knows
// where its kernels take addresses, so changing one means asking it again.
func (p *vendorCall) capture(use func(child uintptr) error) error {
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

func (p *vendorCall) addNode(graph uintptr, after []uintptr) (node uintptr, err error) {
	err = p.capture(func(child uintptr) error {
		return driver.GraphAddChildGraphNode.Create(&node, graph, uintptr(unsafe.Pointer(unsafe.SliceData(after))), uintptr(len(after)), child)
	})
	return node, err
}

func (p *vendorCall) updateNode(executable, node uintptr) error {
	return p.capture(func(child uintptr) error {
		return driver.GraphExecChildGraphNodeSetParams.Call(executable, node, child)
	})
}
