package cpu

import (
	"errors"
	"fmt"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

var errOutOfMemory = errors.New("out of memory")

// processBudget returns how much memory the process may use: what the machine
// and the container allow, less a tenth for the system and for what is not counted.
func processBudget() int {
	limit := uint64(1 << 47) // an address space
	for _, provider := range []memlimit.Provider{memlimit.FromCgroup, memlimit.FromSystem} {
		if bytes, err := provider(); err == nil { // an error means no such limit
			limit = min(limit, bytes)
		}
	}
	return int(limit - limit/10)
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
