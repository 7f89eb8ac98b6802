package alloc

import (
	"fmt"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"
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

// TrimHost trims the allocators of the host's memory.
func TrimHost() {
	for key := range allocators.Range {
		if a := key.(*Allocator); a.source.Remote == nil {
			a.Trim()
		}
	}
}

func (a *Allocator) account(bytes int) {
	a.live += bytes
	live := totalLive.Add(int64(bytes))
	for peak := totalPeak.Load(); peak < live && !totalPeak.CompareAndSwap(peak, live); {
		peak = totalPeak.Load()
	}
}

// HostBudget returns how much memory the process may use: what the machine
// and the container allow, less a tenth for the system and for what is not counted.
var HostBudget = sync.OnceValue(func() int {
	limit := uint64(1 << 47) // an address space
	if runtime.GOARCH == "wasm" {
		limit = 1 << 32
	}
	for _, provider := range []memlimit.Provider{memlimit.FromCgroup, memlimit.FromSystem} {
		if bytes, err := provider(); err == nil { // an error means no such limit
			limit = min(limit, bytes)
		}
	}
	return int(limit - limit/10)
})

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
