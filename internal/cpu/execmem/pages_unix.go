//go:build unix

package execmem

import "golang.org/x/sys/unix"

func reserve(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

func seal(pages []byte) error { return unix.Mprotect(pages, unix.PROT_READ|unix.PROT_EXEC) }

func release(pages []byte) {
	_ = unix.Munmap(pages) // a failure only leaks the pages, and a cleanup has nobody to tell
}
