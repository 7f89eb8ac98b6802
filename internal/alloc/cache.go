package alloc

import (
	"math/bits"
	"time"

	"github.com/kiln/kiln/internal/ints"
)

const classBits = 3

// ClassesPerDoubling is how many size classes lie between two powers of two.
const ClassesPerDoubling = 1 << classBits

// SizeClass rounds a size up by at most an eighth, and numbers the results.
func SizeClass(size int) (class, capacity int) {
	shift := bits.Len(uint(size-1)) - 1 - classBits
	steps := (size-1)>>shift + 1
	return shift*ClassesPerDoubling + steps, steps << shift
}

// capacityFor returns the size of the block for some bytes. An eighth of a
// training step's arena would be too much to waste.
func capacityFor(size int) int {
	const mostWaste = 64 << 20
	_, capacity := SizeClass(max(size, minBlock))
	return min(capacity, ints.RoundUp(max(size, 1), mostWaste))
}

// A blockCache keeps free blocks, since new ones cost page faults or a call of a driver.
type blockCache struct {
	lists map[int][]*block // by capacity, the most recently freed last
	bytes int
}

func (c *blockCache) put(b *block) {
	b.freedAt = time.Now()
	c.lists[b.capacity] = append(c.lists[b.capacity], b)
	c.bytes += b.capacity
}

// take returns the block most likely to be in the processor's cache, or nil.
func (c *blockCache) take(capacity int) *block {
	list := c.lists[capacity]
	if len(list) == 0 {
		return nil
	}
	end := len(list) - 1
	b := list[end]
	list[end], c.lists[capacity] = nil, list[:end]
	c.bytes -= capacity
	return b
}

func (c *blockCache) shrinkTo(bytes int) {
	for c.bytes > bytes {
		c.release(c.oldest())
	}
}

// expire releases the blocks freed before a time, and reports if there were any.
func (c *blockCache) expire(before time.Time) bool {
	had := c.bytes
	for b := c.oldest(); b != nil && b.freedAt.Before(before); b = c.oldest() {
		c.release(b)
	}
	return c.bytes < had
}

func (c *blockCache) oldest() (b *block) {
	for _, list := range c.lists {
		if len(list) > 0 && (b == nil || list[0].freedAt.Before(b.freedAt)) {
			b = list[0]
		}
	}
	return b
}

// release gives back a block that is the oldest of its capacity.
func (c *blockCache) release(b *block) {
	list := c.lists[b.capacity]
	list[0], c.lists[b.capacity] = nil, list[1:]
	c.bytes -= b.capacity
	b.Release()
}
