package cache

import (
	"slices"
	"testing"
)

func TestBounds(t *testing.T) {
	for _, c := range []struct {
		name        string
		bytes, kept []int
	}{
		{"by count", []int{1, 1, 1, 1, 1, 1}, []int{0, 3, 4, 5}},
		{"by bytes", []int{30, 30, 30, 30, 40}, []int{0, 3, 4}},
		{"but the latest stays", []int{1, 1, 500}, []int{2}},
	} {
		cache := New[int, int](4, 100)
		for key, bytes := range c.bytes {
			cache.Get(0) // which keeps it recent
			cache.Add(key, key, bytes)
		}
		var kept []int
		for key := range c.bytes {
			if _, ok := cache.Get(key); ok {
				kept = append(kept, key)
			}
		}
		if !slices.Equal(kept, c.kept) {
			t.Errorf("%s: kept %v, want %v", c.name, kept, c.kept)
		}
	}
}

func TestFirstValueStaysUntilRemoved(t *testing.T) {
	cache := New[string, int](4, 100)
	if first, second := cache.Add("a", 1, 60), cache.Add("a", 2, 60); first != 1 || second != 1 {
		t.Errorf("got %d and %d, want the first value twice", first, second)
	}
	cache.Remove("a")
	if got := cache.Add("a", 3, 60); got != 3 || cache.bytes != 60 {
		t.Errorf("got %d with %d bytes held, want 3 with 60", got, cache.bytes)
	}
}
