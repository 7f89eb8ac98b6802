// Package cache keeps recently used values, within a bound on their number and one on their bytes.
package cache

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A Cache may be used from many goroutines.
type Cache[K comparable, V any] struct {
	mu              sync.Mutex
	recent          *simplelru.LRU[K, entry[V]]
	bytes, maxBytes int
}

type entry[V any] struct {
	value V
	bytes int
}

// New returns an empty cache. It keeps its latest value, however large that is.
func New[K comparable, V any](maxEntries, maxBytes int) *Cache[K, V] {
	c := &Cache[K, V]{maxBytes: maxBytes}
	c.recent, _ = simplelru.NewLRU(max(maxEntries, 1), func(_ K, e entry[V]) { c.bytes -= e.bytes }) // fails only for a size below 1
	return c
}

// Get returns a key's value, if it is kept.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.recent.Get(key)
	return e.value, ok
}

// Add gives a key a value unless it has one, and returns the one that it has now. The bytes are
// roughly what both keep alive.
func (c *Cache[K, V]) Add(key K, value V, bytes int) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.recent.Get(key); ok {
		return e.value
	}
	c.recent.Add(key, entry[V]{value, bytes})
	for c.bytes += bytes; c.bytes > c.maxBytes && c.recent.Len() > 1; {
		c.recent.RemoveOldest()
	}
	return value
}

// Clear forgets all keys.
func (c *Cache[K, V]) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent.Purge()
}

// Remove forgets a key.
func (c *Cache[K, V]) Remove(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent.Remove(key)
}
