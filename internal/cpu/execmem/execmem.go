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
	if err = seal(pages); err == nil {
		err = flush(pages)
	}
	if err != nil {
		release(pages)
		return nil, fmt.Errorf("the system refuses executable memory: %w", err)
	}
	b := &Block{pages}
	runtime.AddCleanup(b, release, pages)
	return b, nil
}

// Entry returns the address of the first byte.
func (b *Block) Entry() unsafe.Pointer { return unsafe.Pointer(&b.pages[0]) }
