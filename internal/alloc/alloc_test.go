package alloc

import (
	"errors"
	"math"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/kiln/kiln/internal/device"
)

const mib = 1 << 20

// counted is an allocator whose source only counts what it gives.
type counted struct {
	*Allocator
	blocks, bytes int
	available     int // what the source has, whatever the budget says
}

// allocatorWith returns an allocator whose budget leaves it about room bytes.
func allocatorWith(room int) *counted {
	debug.FreeOSMemory()
	held, _ := goMemory()
	c := &counted{available: math.MaxInt}
	c.Allocator = New(Source{Obtain: c.give, Budget: func() int { return held + room }})
	return c
}

func (c *counted) give(bytes int) (Region, error) {
	if c.bytes+bytes > c.available {
		return Region{}, errors.New("refused")
	}
	c.blocks, c.bytes = c.blocks+1, c.bytes+bytes
	return Region{Handle: uintptr(c.blocks), Release: func() { c.bytes -= bytes }}, nil
}

func (c *counted) footprint() (blocksObtained, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.blocks, c.bytes
}

func mustAlloc(t testing.TB, a *counted, size int) *device.Memory {
	m, err := a.Alloc(size)
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
	return m
}

func TestSizeClasses(t *testing.T) {
	capacities := map[int]int{}
	for size := minBlock; size < 1<<18; size++ {
		class, capacity := SizeClass(size)
		if capacity < size || capacity > size+size/8 {
			t.Fatalf("%d bytes get %d", size, capacity)
		}
		if known, ok := capacities[class]; ok && known != capacity {
			t.Fatalf("class %d holds both %d and %d bytes", class, known, capacity)
		}
		capacities[class] = capacity
	}
}

func TestDroppedBuffersKeepMemoryFlat(t *testing.T) {
	a := allocatorWith(1 << 40)
	for range 2000 {
		m := mustAlloc(t, a, 4*mib)
		a.Free(m)
		mustAlloc(t, a, 4*mib) // dropped, though it was freed once before
	}
	if blocks, _ := a.footprint(); blocks*4*mib > 2*minHeadroom {
		t.Errorf("%d blocks of 4 MiB were obtained", blocks)
	}
}

func TestHeadroomFollowsTheSizeOfBuffers(t *testing.T) {
	for size, want := range map[int]int{mib: minHeadroom / mib, 16 * mib: buffersPerCollection, 256 * mib: 8} {
		a := allocatorWith(1 << 40)
		a.source.Headroom = 2048 * mib
		for range 200 {
			mustAlloc(t, a, size)
		}
		if blocks, _ := a.footprint(); blocks < want || blocks > want+1 {
			t.Errorf("%d blocks of %s were obtained, want %d", blocks, mebibytes(size), want)
		}
	}
}

func TestTheHostTakesNoHeadroomWhileCollectionsAreRare(t *testing.T) {
	a := allocatorWith(1 << 40)
	a.source.Headroom = 2048 * mib
	for range 40 {
		a.mu.Lock()
		a.collectedAt = time.Now().Add(-time.Hour)
		a.mu.Unlock()
		mustAlloc(t, a, 16*mib)
	}
	if _, bytes := a.footprint(); bytes > 2*minHeadroom {
		t.Errorf("%s are held", mebibytes(bytes))
	}
}

func TestGrowingBuffersDoNotFillTheCache(t *testing.T) {
	a := allocatorWith(1 << 40)
	for size := mib; size < 64*mib; size += 100 << 10 {
		mustAlloc(t, a, size)
	}
	if _, bytes := a.footprint(); bytes > 2*minCache {
		t.Errorf("%s are held", mebibytes(bytes))
	}
}

func TestCollectionsThinOutAsTheLiveSetGrows(t *testing.T) {
	a := allocatorWith(1 << 40)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	var held []*device.Memory
	for range 256 {
		held = append(held, mustAlloc(t, a, 4*mib))
	}
	runtime.ReadMemStats(&after)
	if n := after.NumForcedGC - before.NumForcedGC; n > 8 {
		t.Errorf("filling 1 GiB forced %d collections", n)
	}
	for _, m := range held {
		a.Free(m)
	}
}

func TestBudget(t *testing.T) {
	a := allocatorWith(50 * mib)
	held := mustAlloc(t, a, 32*mib)
	for _, size := range []int{30 * mib, 1 << 40, math.MaxInt} {
		if _, err := a.Alloc(size); !errors.Is(err, ErrOutOfMemory) {
			t.Errorf("Alloc(%d) beside 32 of 50 MiB: %v", size, err)
		}
	}
	if _, err := a.Alloc(-1); err == nil {
		t.Error("Alloc(-1) succeeded")
	}
	runtime.KeepAlive(held)
	// Each of these fits only once the one before is collected and released.
	for _, size := range []int{30 * mib, 36 * mib, 36 * mib, 28 * mib} {
		mustAlloc(t, a, size)
		if _, bytes := a.footprint(); bytes > 50*mib {
			t.Errorf("%s are held", mebibytes(bytes))
		}
	}
}

func TestASourceThatRunsOutGetsTheCacheBackFirst(t *testing.T) {
	a := allocatorWith(1 << 40)
	a.available = 40 * mib
	a.Free(mustAlloc(t, a, 16*mib))
	mustAlloc(t, a, 20*mib)
	held := mustAlloc(t, a, 32*mib)
	if _, err := a.Alloc(16 * mib); !errors.Is(err, ErrOutOfMemory) {
		t.Errorf("16 beside 32 of 40 MiB: %v", err)
	}
	if empty := mustAlloc(t, a, 0); Handle(empty) == Handle(held) {
		t.Error("two buffers share a block")
	}
	a.Trim()
	if _, bytes := a.footprint(); bytes != 0 {
		t.Errorf("%d bytes are held after Trim", bytes)
	}
}

func TestUsageCoversAllAllocators(t *testing.T) {
	a, b := allocatorWith(1<<30), allocatorWith(1<<30)
	ResetPeak()
	start, _ := Usage()
	expect := func(wantLive, wantPeak int64) {
		t.Helper()
		if live, peak := Usage(); live-start != wantLive || peak-start != wantPeak {
			t.Errorf("live %d and peak %d, want %d and %d", live-start, peak-start, wantLive, wantPeak)
		}
	}
	held := mustAlloc(t, a, mib)
	b.Free(mustAlloc(t, b, 4*mib))
	expect(mib, 5*mib)
	runtime.KeepAlive(held)
	ResetPeak()
	expect(0, 0)
}

func TestIdleMemoryGoesBackToTheSource(t *testing.T) {
	a := allocatorWith(1 << 30)
	mustAlloc(t, a, mib)
	for range 1000 {
		runtime.GC()
		a.mu.Lock()
		if b := a.cache.oldest(); b != nil {
			b.freedAt = time.Now().Add(-2 * maxIdleTime)
		}
		a.mu.Unlock()
		if _, bytes := a.footprint(); bytes == 0 {
			return
		}
		time.Sleep(time.Millisecond)
	}
	t.Error("the block was never released")
}
