package execmem

import (
	"syscall"
	"unsafe"
)

// flush calls the system's routine, which knows the quirks of each of Apple's
// cores. Without cgo it is reached in the way that x/sys reaches all of libSystem.
func flush(code []byte) error {
	_, _, _ = callLibSystem(invalidateAddress, uintptr(unsafe.Pointer(&code[0])), uintptr(len(code)), 0) // it returns nothing
	return nil
}

//go:cgo_import_dynamic libc_sys_icache_invalidate sys_icache_invalidate "/usr/lib/libSystem.B.dylib"

var invalidateAddress uintptr // set by the assembly

//go:linkname callLibSystem syscall.syscall
func callLibSystem(function, a1, a2, a3 uintptr) (r1, r2 uintptr, err syscall.Errno)
