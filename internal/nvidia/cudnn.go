package nvidia

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/kiln/kiln/internal/dtype"
	"github.com/kiln/kiln/internal/dynlib"
	"github.com/kiln/kiln/internal/ints"
	"github.com/kiln/kiln/internal/ir"
)

// DNN is cuDNN 9 on one device. Calls need the device's context, one at a time.
type DNN struct {
	Version DNNVersion

	api struct {
		Create, SetStream, BackendExecute                 dnnFunc
		BackendCreateDescriptor, BackendDestroyDescriptor dnnFunc
		BackendSetAttribute, BackendGetAttribute          dnnFunc
		BackendFinalize                                   dnnFunc
		GetVersion, GetCudartVersion                      func() int
	}
	handle uintptr
}

// DNNVersion is 10000 times the major version, plus 100 times the minor, plus the patch.
type DNNVersion int

func (v DNNVersion) String() string { return fmt.Sprintf("%d.%d.%d", v/10000, v/100%100, v%100) }

type dnnFunc uintptr

//go:uintptrescapes
func (f dnnFunc) call(args ...uintptr) error {
	const deviceAllocationFailed = 4004
	switch status, _, _ := purego.SyscallN(uintptr(f), args...); int32(status) {
	case 0:
		return nil
	case deviceAllocationFailed:
		return ErrOutOfMemory
	default:
		return fmt.Errorf("cuDNN failed with status %d", int32(status))
	}
}

// LoadDNN loads cuDNN, if it was built for at most the given major version of CUDA.
func LoadDNN(major int) (*DNN, error) {
	search := dynlib.Search{Names: []string{"libcudnn.so.9"}, Variable: searchVariable, Folders: toolkitFolders()}
	if runtime.GOOS == "windows" {
		search.Names = []string{"cudnn64_9.dll"}
	}
	library, err := search.Open()
	if err != nil {
		return nil, err
	}
	d := new(DNN)
	if err := library.Bind("cudnn", &d.api); err != nil {
		return nil, err
	}
	if needs := d.api.GetCudartVersion() / 1000; needs > major {
		return nil, fmt.Errorf("%s is for CUDA %d, and the driver has %d", library.Path, needs, major)
	}
	d.Version = DNNVersion(d.api.GetVersion())
	return d, nil
}

// Plan is a call with its engine chosen.
type Plan struct {
	graph          *graph
	execution      uintptr
	pieces         [][]uint64 // for each run of the graph, how many bytes into each array it starts
	engineBytes    int        // the start of the workspace, which the graph's scratch arrays follow
	WorkspaceBytes int
}

// Prepare takes the first engine that cuDNN's heuristics offer for a call and
// that keeps Kiln's promises. Nothing is timed, so the same call always gives
// the same bits. The result must be destroyed.
func (d *DNN) Prepare(c *ir.Call) (*Plan, error) {
	if d.handle == 0 { // which takes time and memory, so it is put off until now
		if err := d.api.Create.call(uintptr(unsafe.Pointer(&d.handle))); err != nil {
			return nil, err
		}
	}
	limit := workspaceLimit(c)
	c, pieces := inPieces(c)
	g := &graph{DNN: d}
	if c.Routine >= ir.Attention {
		g.attention(c)
	} else {
		g.convolution(c)
	}
	operations := g.finished(operationGraphDescriptor, attribute{graphHandle, typeHandle, []uintptr{d.handle}}, refers(graphOperations, g.operations...))
	p := &Plan{graph: g, pieces: pieces}
	for _, mode := range []int32{heuristicModeA, heuristicFallback} {
		if g.err == nil && p.choose(c.Arrays[0].DType, operations, mode, limit) {
			return p, nil
		}
	}
	p.Destroy()
	return nil, cmp.Or(g.err, errors.New("cuDNN has no deterministic engine for it"))
}

// choose tries the engines of one heuristic in turn.
func (p *Plan) choose(t dtype.DType, operations uintptr, mode int32, limit int) bool {
	const mostEngines, mostNotes = 64, 10
	g := p.graph
	defer func() { g.err = nil }() // a heuristic or an engine that fails only loses its turn
	heuristic := g.finished(heuristicDescriptor, refers(heuristicGraph, operations), enum(heuristicMode, typeHeuristicMode, mode))
	for _, config := range g.children(heuristic, heuristicResults, engineConfigDescriptor, mostEngines) {
		g.err = nil
		engines := g.children(config, configEngine, engineDescriptor, 1)
		if len(engines) == 0 || !keepsPromises(t, fetch(g, engines[0], engineNotes, typeNumericalNote, make([]int32, mostNotes))) {
			continue
		}
		p.execution = g.finished(planDescriptor, attribute{planHandle, typeHandle, []uintptr{g.handle}}, refers(planConfig, config))
		if bytes := fetch(g, p.execution, planWorkspace, typeInt64, make([]int64, 1)); len(bytes) == 1 && int(bytes[0]) <= limit {
			p.engineBytes = alignedUp(int(bytes[0]))
			p.WorkspaceBytes = p.engineBytes + g.scratchBytes
			return true
		}
	}
	return false
}

// keepsPromises reports whether an engine with these notes repeats its bits, and
// neither rounds its inputs nor sums them in fewer bits than Kiln would.
func keepsPromises(t dtype.DType, notes []int32) bool {
	return !slices.ContainsFunc(notes, func(note int32) bool {
		return note == noteNondeterministic || note == noteNarrowsInputs || note == noteNarrowSums ||
			note == noteTensorCores && t == dtype.F32
	})
}

// workspaceLimit keeps the memory of a call in proportion to its arrays.
func workspaceLimit(c *ir.Call) int {
	bytes := 0
	for _, a := range c.Arrays {
		bytes += ints.Product(a.Shape) * a.DType.Size()
	}
	return 256<<20 + 4*bytes
}

// Enqueue adds the call to a stream, given the first element of each of its
// arrays, and then its workspace.
func (p *Plan) Enqueue(stream uintptr, addresses []uint64) error {
	for _, piece := range p.pieces {
		starts := slices.Clone(piece)
		for i := range starts {
			starts[i] += addresses[i]
		}
		if err := p.run(stream, starts, uintptr(addresses[len(piece)])); err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) run(stream uintptr, addresses []uint64, workspace uintptr) error {
	var ids []int64
	var pointers []uintptr
	for _, b := range p.graph.bindings {
		ids, pointers = append(ids, b.id), append(pointers, b.address(addresses, workspace+uintptr(p.engineBytes)))
	}
	call := &graph{DNN: p.graph.DNN}
	defer call.destroy()
	pack := call.finished(variantPackDescriptor, attribute{packIDs, typeInt64, ids},
		attribute{packPointers, typePointer, pointers}, attribute{packWorkspace, typePointer, []uintptr{workspace}})
	if err := cmp.Or(call.err, call.api.SetStream.call(call.handle, stream)); err != nil {
		return err
	}
	return call.api.BackendExecute.call(call.handle, p.execution, pack)
}

// Destroy frees the plan's descriptions.
func (p *Plan) Destroy() { p.graph.destroy() }
