//go:build amd64 || arm64

package native

import "unsafe"

// jump puts its arguments where this processor's emitter expects them, and runs the code.
//
//go:noescape
func jump(code unsafe.Pointer, args *unsafe.Pointer, params *int64, scratch unsafe.Pointer, lo, hi int)
