package cpu

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/internal/device"
)

const mib = 1 << 20

// allocatorWith returns an allocator that has about room bytes to give.
func allocatorWith(room int) *allocator {
	debug.FreeOSMemory()
	held, _ := goMemory()
	return newAllocator(func() int { return held + room })
}

func mustAlloc(t testing.TB, a *allocator, size int) *device.Memory {
	m, err := a.alloc(size)
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
	return m
}

func (a *allocator) footprint() (blocksMapped, bytes int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.mapped, a.live + a.cache.bytes
}

func TestAllocationsAreAlignedAndApart(t *testing.T) {
	a := allocatorWith(1 << 30)
	var sizes []int
	for _, edge := range []int{1, maxInline, minAligned, minRecycled, 5000, maxSmall, hugePage, 3 * hugePage} {
		sizes = append(sizes, edge-1, edge, edge+1)
	}
	var users sync.WaitGroup
	for user := range byte(4) {
		users.Go(func() {
			for range 3 {
				var held []*device.Memory
				for i, size := range sizes {
					m, err := a.alloc(size)
					if err != nil || m.Ptr == nil || m.Size != size || uintptr(m.Ptr)%8 != 0 || size >= 256 && uintptr(m.Ptr)%64 != 0 {
						t.Errorf("Alloc(%d) = %+v, %v", size, m, err)
						return
					}
					for j := range m.Bytes() {
						m.Bytes()[j] = user<<6 | byte(i)
					}
					held = append(held, m)
				}
				runtime.GC()
				for i, m := range held {
					for j, b := range m.Bytes() {
						if b != user<<6|byte(i) {
							t.Errorf("byte %d of %d was overwritten", j, m.Size)
							return
						}
					}
					if i%2 == 0 {
						a.free(m)
					}
				}
			}
		})
	}
	users.Wait()
}

func TestSizeClasses(t *testing.T) {
	capacities := map[int]int{}
	for size := minRecycled; size < 1<<18; size++ {
		class, capacity := sizeClass(size)
		if capacity < size || capacity > size+size/8 {
			t.Fatalf("%d bytes get %d", size, capacity)
		}
		if known, ok := capacities[class]; ok && known != capacity {
			t.Fatalf("class %d holds both %d and %d bytes", class, known, capacity)
		}
		capacities[class] = capacity
	}
}

func TestEqualBlocksStartInDifferentCacheSets(t *testing.T) {
	a := allocatorWith(1 << 30)
	held := map[uintptr]*device.Memory{}
	for range 16 {
		m := mustAlloc(t, a, mib)
		held[uintptr(m.Ptr)%page] = m
	}
	if len(held) != 16 {
		t.Errorf("16 blocks have %d offsets in a page", len(held))
	}
}

func TestFreeReusesAtOnce(t *testing.T) {
	a := allocatorWith(1 << 30)
	for _, size := range []int{8 << 10, mib, 200 * mib} {
		if n := testing.AllocsPerRun(100, func() { a.free(mustAlloc(t, a, size)) }); n > 0 {
			t.Errorf("borrowing %d bytes allocates %v times", size, n)
		}
	}
	if blocks, _ := a.footprint(); blocks != 2 {
		t.Errorf("%d blocks were mapped, want 2", blocks)
	}
}

func TestFreeingTwiceGivesMemoryOneOwner(t *testing.T) {
	a := allocatorWith(1 << 30)
	for _, size := range []int{8 << 10, mib} {
		m := mustAlloc(t, a, size)
		a.free(m)
		a.free(m)
		if first, second := mustAlloc(t, a, size), mustAlloc(t, a, size); first.Ptr == second.Ptr {
			t.Errorf("%d bytes were handed out twice", size)
		}
	}
}

func TestDroppedBuffersKeepMemoryFlat(t *testing.T) {
	a := allocatorWith(1 << 40)
	for range 2000 {
		m := mustAlloc(t, a, 4*mib)
		a.free(m)
		mustAlloc(t, a, 4*mib) // dropped, though it was freed once before
	}
	if blocks, _ := a.footprint(); blocks*4*mib > 2*minHeadroom {
		t.Errorf("%d blocks of 4 MiB were mapped", blocks)
	}
}

func TestGrowingBuffersDoNotFillTheCache(t *testing.T) {
	a := allocatorWith(1 << 40)
	for size := mib; size < 64*mib; size += 100 << 10 {
		mustAlloc(t, a, size)
	}
	if _, bytes := a.footprint(); bytes > 2*minCache {
		t.Errorf("%s are mapped", mebibytes(bytes))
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
		a.free(m)
	}
}

func TestBudget(t *testing.T) {
	a := allocatorWith(50 * mib)
	held := mustAlloc(t, a, 32*mib)
	for _, size := range []int{30 * mib, 1 << 40, math.MaxInt} {
		if _, err := a.alloc(size); !errors.Is(err, errOutOfMemory) {
			t.Errorf("Alloc(%d) beside 32 of 50 MiB: %v", size, err)
		}
	}
	if _, err := a.alloc(-1); err == nil {
		t.Error("Alloc(-1) succeeded")
	}
	runtime.KeepAlive(held)
	// Each of these fits only once the one before is collected and unmapped.
	for _, size := range []int{30 * mib, 36 * mib, 36 * mib, 28 * mib} {
		mustAlloc(t, a, size)
		if _, bytes := a.footprint(); bytes > 50*mib {
			t.Errorf("%s are mapped", mebibytes(bytes))
		}
	}
}

func TestARefusedMappingIsAnError(t *testing.T) {
	if _, err := allocatorWith(1 << 62).alloc(1 << 60); !errors.Is(err, errOutOfMemory) {
		t.Errorf("got %v", err)
	}
}

func TestIdleMemoryGoesBackToTheSystem(t *testing.T) {
	a := allocatorWith(1 << 30)
	mustAlloc(t, a, mib)
	eventually(t, "the block is unmapped", func() bool {
		runtime.GC()
		a.mu.Lock()
		defer a.mu.Unlock()
		if b := a.cache.oldest(); b != nil {
			b.freedAt = time.Now().Add(-2 * maxIdleTime)
		}
		return a.live+a.cache.bytes == 0
	})
}

func BenchmarkAlloc(b *testing.B) {
	for _, size := range []int{16, 512, 16 << 10, mib} {
		b.Run(fmt.Sprint("dropped/", size), func(b *testing.B) {
			for b.Loop() {
				mustAlloc(b, memory, size)
			}
		})
		b.Run(fmt.Sprint("freed/", size), func(b *testing.B) {
			for b.Loop() {
				memory.free(mustAlloc(b, memory, size))
			}
		})
	}
}
