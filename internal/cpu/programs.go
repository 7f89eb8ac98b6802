package cpu

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	maxPrograms = 4096    // machine code takes at least a page for each
	maxKeyBytes = 4 << 20 // a program's size is proportional to its key's
)

// A programCache keeps the most recently used programs by their kernels' keys.
type programCache struct {
	mu       sync.Mutex
	recent   *simplelru.LRU[string, *program]
	keyBytes int
}

func (c *programCache) get(key string) (*program, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.recent == nil {
		return nil, false
	}
	return c.recent.Get(key)
}

func (c *programCache) add(key string, p *program) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.recent == nil {
		// NewLRU fails only for a size below 1.
		c.recent, _ = simplelru.NewLRU(maxPrograms, func(key string, _ *program) { c.keyBytes -= len(key) })
	}
	if c.recent.Contains(key) {
		return
	}
	c.recent.Add(key, p)
	for c.keyBytes += len(key); c.keyBytes > maxKeyBytes; {
		c.recent.RemoveOldest()
	}
}
