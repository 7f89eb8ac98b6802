package cpu

import (
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/kiln/kiln/internal/device"
)

const mib = 1 << 20

func mustAlloc(t testing.TB, size int) *device.Memory {
	m, err := allocate(size)
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
	return m
}

func TestAllocationsAreAlignedAndApart(t *testing.T) {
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
					m, err := allocate(size)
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
						free(m)
					}
				}
			}
		})
	}
	users.Wait()
}

func TestEqualBlocksStartInDifferentCacheSets(t *testing.T) {
	held := map[uintptr]*device.Memory{}
	for range 16 {
		m := mustAlloc(t, mib)
		held[uintptr(m.Ptr)%page] = m
	}
	if len(held) != 16 {
		t.Errorf("16 blocks have %d offsets in a page", len(held))
	}
}

func TestFreeReusesAtOnce(t *testing.T) {
	for _, size := range []int{8 << 10, mib, 200 * mib} {
		if n := testing.AllocsPerRun(100, func() { free(mustAlloc(t, size)) }); n > 0 {
			t.Errorf("borrowing %d bytes allocates %v times", size, n)
		}
	}
}

func TestFreeingTwiceGivesMemoryOneOwner(t *testing.T) {
	for _, size := range []int{8 << 10, mib} {
		m := mustAlloc(t, size)
		free(m)
		free(m)
		if first, second := mustAlloc(t, size), mustAlloc(t, size); first.Ptr == second.Ptr {
			t.Errorf("%d bytes were handed out twice", size)
		}
	}
}

func TestARefusedMappingIsAnError(t *testing.T) {
	if _, err := mapBlock(1 << 60); err == nil {
		t.Error("an exbibyte was mapped")
	}
}

func BenchmarkAlloc(b *testing.B) {
	for _, size := range []int{16, 512, 16 << 10, mib} {
		b.Run(fmt.Sprint("dropped/", size), func(b *testing.B) {
			for b.Loop() {
				mustAlloc(b, size)
			}
		})
		b.Run(fmt.Sprint("freed/", size), func(b *testing.B) {
			for b.Loop() {
				free(mustAlloc(b, size))
			}
		})
	}
}
