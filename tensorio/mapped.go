//go:build !wasm

package tensorio

import (
	"errors"
	"runtime/debug"

	"github.com/edsrzf/mmap-go"
)

// mapped lends a part of the file to use.
func (f *File) mapped(start, end int64, use func(data []byte)) (err error) {
	if start == end {
		use(nil)
		return nil
	}
	const granularity = 64 << 10 // of Windows, and a multiple of every page size
	skipped := start % granularity
	region, err := mmap.MapRegion(f.file, int(end-start+skipped), mmap.RDONLY, 0, start-skipped)
	if err != nil {
		return err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		err = region.Unmap()
		failure := recover()
		if _, isFault := failure.(interface{ Addr() uintptr }); isFault {
			err = errors.New("the file was truncated or became unreadable while it was open")
		} else if failure != nil {
			panic(failure)
		}
	}()
	use(region[skipped:])
	return nil
}
