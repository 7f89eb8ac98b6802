//go:build !darwin && !windows

package execmem

import "unsafe"

// flush makes every core's instruction cache agree with code that was just
// written. A core must still execute an ISB before it runs that code.
func flush(code []byte) error {
	start, lineSizes := uintptr(unsafe.Pointer(&code[0])), cacheType()
	synchronise(start, start+uintptr(len(code)), 4<<(lineSizes>>16&15), 4<<(lineSizes&15))
	return nil
}

// cacheType reads CTR_EL0.
func cacheType() uint64

// synchronise writes back the data cache, and then invalidates the instruction cache.
func synchronise(start, end uintptr, dataLine, instructionLine int)
