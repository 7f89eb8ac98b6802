package x86

import "unsafe"

//go:noescape
func jump(code unsafe.Pointer, args *unsafe.Pointer, params *int64, scratch unsafe.Pointer, lo, hi int)
