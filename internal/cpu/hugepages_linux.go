package cpu

import "golang.org/x/sys/unix"

// adviseHugePages is only a hint, which a kernel without them refuses.
func adviseHugePages(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }
