package nvidia

import (
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/kiln/kiln/internal/dynlib"
)

// Driver holds the functions of the driver's API, once LoadDriver has succeeded.
var Driver struct {
	Init, DriverGetVersion, GetErrorString                    DriverFunc
	DeviceGetCount, DeviceGet, DeviceGetName                  DriverFunc
	DeviceGetAttribute, DevicePrimaryCtxRetain, CtxSetCurrent DriverFunc
	DeviceGetUUID                                             DriverFunc `symbol:"DeviceGetUuid" suffix:"_v2"`
	DeviceTotalMem                                            DriverFunc `suffix:"_v2"`

	MemAllocAsync, MemFreeAsync, MemHostAlloc, MemsetD8Async DriverFunc
	MemAlloc, MemFree, MemcpyHtoDAsync, MemcpyDtoHAsync      DriverFunc `suffix:"_v2"`

	StreamCreate, StreamSynchronize, StreamEndCapture, StreamWaitEvent DriverFunc
	EventCreate, EventRecord, EventSynchronize, EventElapsedTime       DriverFunc
	StreamBeginCapture, StreamDestroy, EventDestroy                    DriverFunc `suffix:"_v2"`

	ModuleLoadData, ModuleUnload, ModuleGetFunction, FuncSetAttribute DriverFunc
	OccupancyMaxActiveBlocksPerMultiprocessor, LaunchKernel           DriverFunc

	GraphCreate, GraphDestroy, GraphInstantiateWithFlags, GraphLaunch          DriverFunc
	GraphExecDestroy, GraphAddChildGraphNode, GraphExecChildGraphNodeSetParams DriverFunc
	GraphAddKernelNode, GraphExecKernelNodeSetParams                           DriverFunc `suffix:"_v2"`
}

// edges holds what drivers have from CUDA 12.3 on.
var edges struct {
	GraphAddDependencies DriverFunc `suffix:"_v2"`
}

// HasEarlyEdges reports whether the driver has AddEarlyEdge.
func HasEarlyEdges() bool { return edges.GraphAddDependencies != 0 }

// AddEarlyEdge lets one kernel of a graph start when another says so, by programmatic dependent launch.
func AddEarlyEdge(graph, from, to uintptr) error {
	const programmatic = 1
	edge := struct { // CUgraphEdgeData
		fromPort, toPort, kind uint8
		_                      [5]uint8
	}{fromPort: programmatic, kind: programmatic}
	return edges.GraphAddDependencies.Call(graph, uintptr(unsafe.Pointer(&from)), uintptr(unsafe.Pointer(&to)), uintptr(unsafe.Pointer(&edge)), 1)
}

// Constants of the driver's API.
const (
	AttributeMultiprocessors = 16
	AttributeMajor           = 75
	AttributeMinor           = 76
	AttributeSharedBytes     = 97 // for a block that opts in
	AttributeMemoryPools     = 115

	FuncMaxDynamicSharedBytes = 8
	StreamNonBlocking         = 1
	EventDisableTiming        = 2
	CaptureRelaxed            = 2
)

// KernelNode is CUDA_KERNEL_NODE_PARAMS_v2.
type KernelNode struct {
	Function    uintptr
	Grid, Block [3]uint32
	SharedBytes uint32
	Params      **uint64
	_           [3]uintptr
}

// DriverFunc is the address of a function that returns a CUresult.
type DriverFunc uintptr

// Call calls the function.
//
//go:uintptrescapes
func (f DriverFunc) Call(args ...uintptr) error {
	if result, _, _ := purego.SyscallN(uintptr(f), args...); int32(result) != 0 {
		return DriverError(result)
	}
	return nil
}

// Create calls a function whose first argument receives its result.
//
//go:uintptrescapes
func (f DriverFunc) Create(result *uintptr, args ...uintptr) error {
	return f.callWith(unsafe.Pointer(result), args)
}

// Query is Create for a result that is a C int.
func (f DriverFunc) Query(result *int, args ...uintptr) error {
	var narrow int32
	err := f.callWith(unsafe.Pointer(&narrow), args)
	*result = int(narrow)
	return err
}

func (f DriverFunc) callWith(first unsafe.Pointer, rest []uintptr) error {
	var pin runtime.Pinner
	pin.Pin(first)
	defer pin.Unpin()
	return f.Call(append([]uintptr{uintptr(first)}, rest...)...)
}

// DriverError is a CUresult other than success.
type DriverError int32

// ErrOutOfMemory leaves the device in working order.
const ErrOutOfMemory DriverError = 2

func (e DriverError) Error() string {
	var text *byte
	_ = Driver.GetErrorString.Call(uintptr(e), uintptr(unsafe.Pointer(&text))) // text stays nil if it is unknown
	return fmt.Sprintf("%s (CUDA error %d)", goString(text), int32(e))
}

// LoadDriver loads and starts the driver, and returns the major version of the
// newest CUDA that it supports.
var LoadDriver = sync.OnceValues(func() (major int, err error) {
	search := dynlib.Search{Names: []string{"libcuda.so.1"}, Variable: searchVariable, Folders: []string{"/usr/lib/wsl/lib", "/usr/local/nvidia/lib64"}}
	if runtime.GOOS == "windows" {
		search.Names = []string{"nvcuda.dll"}
	}
	library, err := search.Open()
	if err == nil {
		err = library.Bind("cu", &Driver)
	}
	if err != nil {
		return 0, fmt.Errorf("%w; CUDA needs an NVIDIA GPU and its driver, version 525 or later, from nvidia.com/drivers or your system's packages", err)
	}
	if err := Driver.Init.Call(0); err != nil {
		return 0, fmt.Errorf("the NVIDIA driver did not start: %w; see what nvidia-smi says", err)
	}
	var version int
	if err = Driver.DriverGetVersion.Query(&version); version >= 12030 {
		err = library.Bind("cu", &edges)
	}
	return version / 1000, err
})
