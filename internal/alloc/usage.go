package alloc

import (
	"fmt"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

var (
	allocators           sync.Map // a set of *Allocator
	totalLive, totalPeak atomic.Int64
)

// Usage returns the bytes that all allocators have handed out, counting
// unreachable ones until the next sweep, and the most since ResetPeak.
func Usage() (live, peak int64) { return totalLive.Load(), totalPeak.Load() }

// ResetPeak reclaims unreachable memory, and lowers the peak to what is left.
func ResetPeak() {
	for key := range allocators.Range {
		a := key.(*Allocator)
		a.mu.Lock()
		a.collect(0)
		a.mu.Unlock()
	}
	totalPeak.Store(totalLive.Load())
}

func (a *Allocator) account(bytes int) {
	a.live += bytes
	live := totalLive.Add(int64(bytes))
	for peak := totalPeak.Load(); peak < live && !totalPeak.CompareAndSwap(peak, live); {
		peak = totalPeak.Load()
	}
}

// goMemory returns the bytes that the Go runtime holds, and those of them that
// a collection has to scan.
func goMemory() (held, scanned int) {
	samples := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/gc/scan/total:bytes"},
	}
	metrics.Read(samples)
	return int(samples[0].Value.Uint64() - samples[1].Value.Uint64()), int(samples[2].Value.Uint64())
}

func mebibytes(bytes int) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
