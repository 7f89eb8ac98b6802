// Package alloc manages the memory that the Go collector cannot feel the weight
// of, on any device. It learns through weak pointers which buffers have become
// unreachable, and forces a collection when those in use outgrow a threshold.
//
// A block is used again as soon as it is free. That suits an asynchronous
// device too, as long as it does its work in order.
package alloc

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"time"
	"unsafe"
	"weak"

	"github.com/kiln/kiln/internal/device"
)

const (
	minBlock    = 256
	minHeadroom = 64 << 20         // how much may be allocated between collections, at least
	minCache    = 256 << 20        // how much may lie in free blocks, at least
	maxIdleTime = 10 * time.Second // how long a free block waits to be used again

	buffersPerCollection = 32 // what Source.Headroom is used for, at most
	timePerCollection    = 32 // the host uses it only if collecting takes more than one part in so many
)

// ErrOutOfMemory is wrapped by the error of an allocation that does not fit.
var ErrOutOfMemory = errors.New("out of memory")

// Source says where an allocator's blocks come from. Obtain and Release are
// called one at a time, from any goroutine, and must not call the allocator.
type Source struct {
	Obtain func(bytes int) (Region, error)
	Budget func() int
	// Remote is nil for the host's memory, whose budget Go's own counts against.
	Remote device.Remote
	// Headroom is for a device that fills memory in much less time than a
	// collection takes. It lets that many bytes of large buffers gather between two.
	Headroom int
}

// Region is memory that a Source gave.
type Region struct {
	Ptr     unsafe.Pointer // if the host can address it
	Handle  uintptr        // otherwise, what the device knows it by
	Release func()
}

// Handle returns the Handle of the region behind memory from an Allocator.
func Handle(m *device.Memory) uintptr { return m.Block.(*block).Handle }

// A block is the memory behind a buffer.
type block struct {
	Region
	capacity  int
	allocator *Allocator

	owner weak.Pointer[device.Memory]
	index int // its place among the blocks in use, or -1

	freed   *device.Memory // the owner, if Free gave it back to be used again
	freedAt time.Time
}

// Allocator provides a device's Alloc and Free.
type Allocator struct {
	source Source

	mu        sync.Mutex
	inUse     []*block
	cache     blockCache
	live      int // the bytes of inUse
	threshold int
	watching  bool // whether the next collection will be followed by a sweep

	collectedAt time.Time
	hurried     bool // whether the last collection took long for the time that came before it
}

// New returns an allocator, which lasts as long as the process.
func New(source Source) *Allocator {
	a := &Allocator{source: source, threshold: minHeadroom, cache: blockCache{lists: map[int][]*block{}}}
	allocators.Store(a, nil)
	return a
}

// Budget returns how many bytes may be allocated in all.
func (a *Allocator) Budget() int { return a.source.Budget() }

// Alloc returns uninitialised memory, which is reclaimed once it is unreachable.
func (a *Allocator) Alloc(size int) (*device.Memory, error) {
	if size < 0 {
		return nil, fmt.Errorf("cannot allocate %d bytes", size)
	}
	if budget := a.source.Budget(); size > budget {
		return nil, fmt.Errorf("%w: %s is more than the limit of %s", ErrOutOfMemory, mebibytes(size), mebibytes(budget))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	capacity := capacityFor(size)
	b, err := a.obtain(capacity)
	if err != nil {
		return nil, err
	}
	m := b.freed
	if m == nil {
		m = &device.Memory{Ptr: b.Ptr, Remote: a.source.Remote, Block: b}
		b.owner = weak.Make(m)
	}
	m.Size, b.freed, b.index = size, nil, len(a.inUse)
	a.inUse = append(a.inUse, b)
	a.account(capacity)
	a.watch()
	return m, nil
}

func (a *Allocator) obtain(capacity int) (*block, error) {
	if a.live+capacity > a.threshold {
		a.collect(capacity)
	}
	b, err := a.reuseOrGrow(capacity)
	if err != nil {
		debug.FreeOSMemory() // collects, and also shrinks the Go heap
		a.sweep()
		if b = a.cache.take(capacity); b != nil {
			return b, nil
		}
		a.cache.shrinkTo(0)
		return a.reuseOrGrow(capacity)
	}
	return b, nil
}

func (a *Allocator) reuseOrGrow(capacity int) (*block, error) {
	if b := a.cache.take(capacity); b != nil {
		return b, nil
	}
	taken, budget := a.live, a.source.Budget()
	if a.source.Remote == nil {
		held, _ := goMemory()
		taken += held
	}
	room := budget - taken - capacity
	if room < 0 {
		return nil, fmt.Errorf("%w: %s more do not fit beside the %s in use, of which %s are tensors, in the limit of %s",
			ErrOutOfMemory, mebibytes(capacity), mebibytes(taken), mebibytes(a.live), mebibytes(budget))
	}
	// Memory grows only here, so a warm loop never loses its blocks.
	a.cache.shrinkTo(min(room, max(minCache, a.threshold)))
	region, err := a.source.Obtain(capacity)
	if err != nil {
		return nil, fmt.Errorf("%w: %s more beside %s of tensors: %w", ErrOutOfMemory, mebibytes(capacity), mebibytes(a.live), err)
	}
	return &block{Region: region, capacity: capacity, allocator: a}, nil
}

// Free reclaims memory at once.
func (a *Allocator) Free(m *device.Memory) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if b := m.Block.(*block); b.index >= 0 {
		b.freed = m
		a.retire(b)
	}
}

// Trim gives back to the source all memory that is free or unreachable.
func (a *Allocator) Trim() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.collect(0)
	a.cache.shrinkTo(0)
}

// retire moves a block from those in use to the cache.
func (a *Allocator) retire(b *block) {
	end := len(a.inUse) - 1
	a.inUse[b.index], a.inUse[end].index = a.inUse[end], b.index
	a.inUse[end], a.inUse, b.index = nil, a.inUse[:end], -1
	a.account(-b.capacity)
	a.cache.put(b)
}

// collect reclaims every unreachable block, ahead of allocating wanted bytes.
func (a *Allocator) collect(wanted int) {
	if len(a.inUse) > 0 {
		start := time.Now()
		runtime.GC()
		a.sweep()
		a.hurried, a.collectedAt = time.Since(start)*timePerCollection > start.Sub(a.collectedAt), time.Now()
	}
	a.threshold = a.thresholdFor(a.live+wanted, wanted)
}

// thresholdFor leaves headroom in proportion to the live bytes and to the cost
// of a collection, so that collecting takes a bounded part of the time.
func (a *Allocator) thresholdFor(live, wanted int) int {
	_, scanned := goMemory()
	headroom := max(minHeadroom, live/2, 4*scanned)
	if a.hurried || a.source.Remote != nil { // the host's fresh pages cost a fault each
		headroom = max(headroom, min(a.source.Headroom, buffersPerCollection*wanted))
	}
	return live + headroom
}

func (a *Allocator) sweep() {
	for i := len(a.inUse) - 1; i >= 0; i-- {
		if b := a.inUse[i]; b.owner.Value() == nil {
			a.retire(b)
		}
	}
}

// watch arranges a sweep after Go's next collection. That spares forced ones,
// and lets a program that has stopped allocating give its memory back.
func (a *Allocator) watch() {
	if !a.watching {
		a.watching = true
		runtime.AddCleanup(new(*byte), (*Allocator).afterCollection, a)
	}
}

func (a *Allocator) afterCollection() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sweep()
	if a.cache.expire(time.Now().Add(-maxIdleTime)) {
		a.threshold = min(a.threshold, a.thresholdFor(a.live+a.cache.bytes, 0))
	}
	a.watching = false
	if a.live+a.cache.bytes > 0 {
		a.watch()
	}
}
