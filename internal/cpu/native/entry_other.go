//go:build !amd64 && !arm64

package native

import "unsafe"

func jump(_ unsafe.Pointer, _ *unsafe.Pointer, _ *int64, _ unsafe.Pointer, _, _ int) {
	panic("native: no emitter supports this processor")
}
