//go:build !amd64

package x86

import "unsafe"

func jump(_ unsafe.Pointer, _ *unsafe.Pointer, _ *int64, _ unsafe.Pointer, _, _ int) {
	panic("x86: this processor cannot run x86-64 code")
}
