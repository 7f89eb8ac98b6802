package cpu

import (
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
	maxSmallBits = 15
	maxSmall     = 1 << maxSmallBits // larger buffers live outside the Go heap

	minHeadroom = 64 << 20         // how much may be allocated between collections, at least
	minCache    = 256 << 20        // how much may lie in free blocks, at least
	maxIdleTime = 10 * time.Second // how long a free block waits to be used again

	// stagger spaces the starts of blocks within a page, so that a kernel
	// walking several in step does not crowd one set of the L1 cache.
	stagger = 17 * cacheLine
)

// A block is the memory behind a large buffer.
type block struct {
	pages    pages
	ptr      unsafe.Pointer
	capacity int

	owner weak.Pointer[device.Memory]
	index int // its place among the blocks in use, or -1

	freed   *device.Memory // the owner, if Free gave it back to be used again
	freedAt time.Time
}

// An allocator manages the buffers that the Go collector cannot feel the
// weight of. It learns through weak pointers which have become unreachable,
// and forces a collection when those in use outgrow a threshold.
type allocator struct {
	budget func() int

	mu        sync.Mutex
	inUse     []*block
	cache     blockCache
	live      int // the bytes of inUse
	peak      int
	threshold int
	mapped    int  // how many blocks were ever mapped
	watching  bool // whether the next collection will be followed by a sweep
}

func newAllocator(budget func() int) *allocator {
	return &allocator{budget: budget, threshold: minHeadroom, cache: blockCache{lists: map[int][]*block{}}}
}

func (a *allocator) alloc(size int) (*device.Memory, error) {
	switch {
	case size < 0:
		return nil, fmt.Errorf("cannot allocate %d bytes", size)
	case size <= maxSmall:
		return allocSmall(size), nil
	case size > a.budget():
		return nil, fmt.Errorf("%w: %s is more than the limit of %s", errOutOfMemory, mebibytes(size), mebibytes(a.budget()))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	_, capacity := sizeClass(size)
	b, err := a.obtain(capacity)
	if err != nil {
		return nil, err
	}
	m := b.freed
	if m == nil {
		m = &device.Memory{Ptr: b.ptr, Block: b}
		b.owner = weak.Make(m)
	}
	m.Size, b.freed, b.index = size, nil, len(a.inUse)
	a.inUse = append(a.inUse, b)
	a.live += capacity
	a.peak = max(a.peak, a.live)
	a.watch()
	return m, nil
}

func (a *allocator) obtain(capacity int) (*block, error) {
	if a.live+capacity > a.threshold {
		a.collect(capacity)
	}
	b, err := a.reuseOrMap(capacity)
	if err != nil {
		debug.FreeOSMemory() // collects, and also shrinks the Go heap
		a.sweep()
		if b = a.cache.take(capacity); b != nil {
			return b, nil
		}
		a.cache.shrinkTo(0)
		return a.reuseOrMap(capacity)
	}
	return b, nil
}

func (a *allocator) reuseOrMap(capacity int) (*block, error) {
	if b := a.cache.take(capacity); b != nil {
		return b, nil
	}
	goHeld, _ := goMemory()
	room := a.budget() - goHeld - a.live - capacity
	if room < 0 {
		return nil, fmt.Errorf("%w: %s more do not fit beside %s of tensors and %s of Go memory in the limit of %s",
			errOutOfMemory, mebibytes(capacity), mebibytes(a.live), mebibytes(goHeld), mebibytes(a.budget()))
	}
	// The process grows only here, so a warm loop never loses its blocks.
	a.cache.shrinkTo(min(room, max(minCache, a.threshold)))
	p, err := mapPages(capacity + page)
	if err != nil {
		return nil, fmt.Errorf("%w: mapping %s: %w", errOutOfMemory, mebibytes(capacity), err)
	}
	a.mapped++
	return &block{pages: p, ptr: unsafe.Add(p.start, a.mapped*stagger%page), capacity: capacity}, nil
}

func (a *allocator) free(m *device.Memory) {
	b, large := m.Block.(*block)
	if !large {
		freeSmall(m)
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if b.index >= 0 {
		b.freed = m
		a.retire(b)
	}
}

// retire moves a block from those in use to the cache.
func (a *allocator) retire(b *block) {
	end := len(a.inUse) - 1
	a.inUse[b.index], a.inUse[end].index = a.inUse[end], b.index
	a.inUse[end], a.inUse, b.index = nil, a.inUse[:end], -1
	a.live -= b.capacity
	a.cache.put(b)
}

// collect reclaims every unreachable block, ahead of allocating wanted bytes.
func (a *allocator) collect(wanted int) {
	if len(a.inUse) > 0 {
		runtime.GC()
		a.sweep()
	}
	a.threshold = thresholdFor(a.live + wanted)
}

// thresholdFor leaves headroom in proportion to the live bytes and to the cost
// of a collection, so that collecting takes a bounded part of the time.
func thresholdFor(live int) int {
	_, scanned := goMemory()
	return live + max(minHeadroom, live/2, 4*scanned)
}

func (a *allocator) sweep() {
	for i := len(a.inUse) - 1; i >= 0; i-- {
		if b := a.inUse[i]; b.owner.Value() == nil {
			a.retire(b)
		}
	}
}

// watch arranges a sweep after Go's next collection. That spares forced ones,
// and lets a program that has stopped allocating give its memory back.
func (a *allocator) watch() {
	if !a.watching {
		a.watching = true
		runtime.AddCleanup(new(*byte), (*allocator).afterCollection, a)
	}
}

func (a *allocator) afterCollection() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sweep()
	if a.cache.expire(time.Now().Add(-maxIdleTime)) {
		a.threshold = min(a.threshold, thresholdFor(a.live+a.cache.bytes))
	}
	a.watching = false
	if a.live+a.cache.bytes > 0 {
		a.watch()
	}
}

func (a *allocator) usage() (live, peak int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.live, a.peak
}

func (a *allocator) resetPeak() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.collect(0)
	a.peak = a.live
}
