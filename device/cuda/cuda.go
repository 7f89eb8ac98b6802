// Package cuda runs Kiln on NVIDIA GPUs. Importing it provides the devices
// "cuda" and "cuda:N":
//
//	import _ "github.com/kiln/kiln/device/cuda"
//
// It needs no cgo. At run time it needs the driver and NVRTC, of CUDA 12 or 13,
// and uses cuBLASLt for matrix products and cuDNN 9 for convolution and attention
// if they are there too. It looks for them in the folders that KILN_CUDA lists,
// and then where the system, conda, the CUDA toolkit and pip keep them.
//
// Compiled kernels are kept in the folder that KILN_CACHE names, or else in
// "kiln" under [os.UserCacheDir], up to 512 MiB.
package cuda

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/alloc"
	"github.com/kiln/kiln/internal/cache"
	"github.com/kiln/kiln/internal/cudac"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/nvidia"
)

func init() { device.Register("cuda", open) }

var driver = &nvidia.Driver

// A gpu is one card. All its work goes through one stream, so memory may be
// used again as soon as the last work on it is enqueued.
type gpu struct {
	name, description string
	card              uintptr // the driver's CUdevice
	target            ir.Target
	capability        int
	multiprocessors   int
	totalBytes        int
	pooled            bool // whether the driver has an allocator that works in stream order

	allocator *alloc.Allocator
	compiler  *nvidia.Compiler
	kernels   *cache.Cache[string, func() (*kernel, error)]
	products  *cache.Cache[string, *product]

	// The rest is used only within do.
	mu              sync.Mutex
	context, stream uintptr
	captureStream   uintptr // records work for graphs, and runs none
	status          uintptr // the address of cudac's status word, which is zero between runs
	staging         [2]stagingBuffer
	blas            *nvidia.BLAS // nil if it is not installed
	library         *library     // likewise
}

var (
	openMu sync.Mutex
	opened = map[int]*gpu{}
)

func open(index int) (device.Accelerator, error) {
	openMu.Lock()
	defer openMu.Unlock()
	if opened[index] == nil {
		g, err := newGPU(index)
		if err != nil {
			return nil, err
		}
		opened[index] = g
	}
	return opened[index], nil
}

func newGPU(index int) (*gpu, error) {
	major, err := nvidia.LoadDriver()
	if err != nil {
		return nil, err
	}
	var count, card int
	if err := driver.DeviceGetCount.Query(&count); err != nil || index >= count {
		return nil, cmp.Or(err, fmt.Errorf("there is no cuda:%d; the driver has %d devices, counted from 0", index, count))
	}
	g := &gpu{name: "cuda"}
	if index > 0 {
		g.name = fmt.Sprint("cuda:", index)
	}
	if g.compiler, err = nvidia.LoadCompiler(major); err != nil {
		return nil, err
	}
	if g.blas, err = nvidia.LoadBLAS(major); err != nil {
		g.blas = nil
	}
	if err = driver.DeviceGet.Query(&card, uintptr(index)); err == nil {
		g.card = uintptr(card)
		err = g.inspect(g.card)
	}
	if err == nil {
		err = g.start(g.card)
	}
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", g.name, err)
	}
	g.findLibrary(major)
	g.kernels = cache.New[string, func() (*kernel, error)](maxKernels, maxKernelBytes)
	g.products = cache.New[string, *product](maxProducts, maxProducts*productBytes)
	g.allocator = g.newAllocator()
	return g, nil
}

func (g *gpu) inspect(card uintptr) error {
	var major, minor, sharedBytes, pools int
	var totalBytes uintptr
	var name [256]byte
	err := cmp.Or(
		driver.DeviceGetAttribute.Query(&major, nvidia.AttributeMajor, card),
		driver.DeviceGetAttribute.Query(&minor, nvidia.AttributeMinor, card),
		driver.DeviceGetAttribute.Query(&sharedBytes, nvidia.AttributeSharedBytes, card),
		driver.DeviceGetAttribute.Query(&g.multiprocessors, nvidia.AttributeMultiprocessors, card),
		driver.DeviceGetAttribute.Query(&pools, nvidia.AttributeMemoryPools, card),
		driver.DeviceTotalMem.Create(&totalBytes, card),
		driver.DeviceGetName.Call(uintptr(unsafe.Pointer(&name)), uintptr(len(name)), card))
	if err != nil {
		return err
	}
	if major < 7 {
		return fmt.Errorf("its compute capability is %d.%d, and Kiln needs 7.0", major, minor)
	}
	g.capability, g.totalBytes, g.pooled = 10*major+minor, int(totalBytes), pools != 0
	g.target = cudac.Target(g.capability, sharedBytes)
	g.description = fmt.Sprintf("%s, %.0f GiB, sm_%d, NVRTC %s", bytes.TrimRight(name[:], "\x00"), float64(totalBytes)/(1<<30), g.capability, g.compiler.Version)
	if g.target.VendorProduct = g.blas != nil; g.blas == nil {
		g.description += "; for faster matrix products, install cuBLAS (nvidia-cublas from pip, or libcublas from conda-forge)"
	}
	return nil
}

func (g *gpu) start(card uintptr) error {
	if err := driver.DevicePrimaryCtxRetain.Create(&g.context, card); err != nil {
		return err
	}
	return g.do(func() error {
		err := cmp.Or(
			driver.StreamCreate.Create(&g.stream, nvidia.StreamNonBlocking),
			driver.StreamCreate.Create(&g.captureStream, nvidia.StreamNonBlocking),
			driver.MemAlloc.Create(&g.status, statusBytes),
			g.staging[0].create(), g.staging[1].create())
		if err != nil {
			return err
		}
		return g.clearStatus()
	})
}

// do runs work alone, on a thread that has the card's context. Work must not
// use the allocator, which calls do itself.
func (g *gpu) do(work func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := driver.CtxSetCurrent.Call(g.context); err != nil {
		return err
	}
	return work()
}

// doMakingRoom is do for work that takes memory from the driver, and that can
// be repeated if that fails.
func (g *gpu) doMakingRoom(work func() error) error {
	err := g.do(work)
	if errors.Is(err, nvidia.ErrOutOfMemory) {
		g.allocator.Trim()
		if err = g.Wait(); err == nil {
			err = g.do(work)
		}
	}
	return err
}

func (g *gpu) Name() string          { return g.name }
func (g *gpu) Description() string   { return g.description }
func (g *gpu) Software() bool        { return false }
func (g *gpu) Target() ir.Target     { return g.target }
func (g *gpu) Remote() device.Remote { return g }
func (g *gpu) Wait() error           { return g.do(g.synchronize) }

func (g *gpu) synchronize() error { return driver.StreamSynchronize.Call(g.stream) }
