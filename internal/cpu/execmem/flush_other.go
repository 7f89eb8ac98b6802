//go:build !arm64 && !windows

package execmem

// flush has nothing to do, since x86-64 keeps its instruction caches coherent.
func flush([]byte) error { return nil }
