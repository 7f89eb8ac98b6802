//go:build !unix && !windows

package cpu

// systemMap falls to the Go heap where there are no mappings, as in WebAssembly.
func systemMap(size int) ([]byte, error) { return alignUp(make([]byte, size+page), page)[:size], nil }

func systemUnmap([]byte) {}
