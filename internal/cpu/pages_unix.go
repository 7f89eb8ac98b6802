//go:build unix

package cpu

import "golang.org/x/sys/unix"

func systemMap(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

// systemUnmap can do nothing about a failure but leave the memory mapped.
func systemUnmap(mapping []byte) { _ = unix.Munmap(mapping) }
