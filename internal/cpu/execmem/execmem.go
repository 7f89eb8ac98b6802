// Package execmem places machine code in executable memory. Pages are written
// and then sealed: they are never writable and executable at once.
package execmem

import (
	"fmt"
	"runtime"
	"unsafe"
)

// Block is sealed machine code. It is unmapped once it is unreachable, so a
// caller keeps it alive for as long as the code runs.
type Block struct {
	pages []byte
}

// New copies code to the start of fresh pages and makes them executable.
func New(code []byte) (*Block, error) {
	pages, err := reserve(len(code))
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes for machine code: %w", len(code), err)
	}
	copy(pages, code)
	if err := seal(pages); err != nil {
		release(pages)
		return nil, fmt.Errorf("making machine code executable: %w", err)
	}
	b := &Block{pages}
	runtime.AddCleanup(b, release, pages)
	return b, nil
}

// Entry returns the address of the first byte.
func (b *Block) Entry() unsafe.Pointer { return unsafe.Pointer(&b.pages[0]) }

// Bytes returns a copy of the code.
func (b *Block) Bytes() []byte {
	defer runtime.KeepAlive(b)
	return append([]byte(nil), b.pages...)
}
