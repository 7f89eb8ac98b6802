// Package diskcache keeps results that are slow to make in a folder of bounded
// size, which any number of processes may share. A cache is only a shortcut, so
// an entry that cannot be written, read or trusted is simply absent.
package diskcache

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"
)

// Cache is a folder with a file for each entry: a checksum, then the value.
type Cache struct {
	folder string
	limit  int64

	mu   sync.Mutex
	room int64 // how much this process may add before it looks at the folder again
}

// New returns a cache of at most limit bytes, which each further process that
// writes at the same time may exceed by an eighth.
func New(folder string, limit int64) *Cache { return &Cache{folder: folder, limit: limit} }

// Get returns the value of a key, if it is there and intact.
func (c *Cache) Get(key string) (value []byte, ok bool) {
	name := nameOf(key)
	path := filepath.Join(c.folder, name)
	file, err := os.ReadFile(path)
	if err != nil || len(file) < sha256.Size || !bytes.Equal(file[:sha256.Size], checksum(name, file[sha256.Size:])) {
		return nil, false
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // the least recently used go first
	return file[sha256.Size:], true
}

// Put stores a value. Readers see the whole of it or nothing.
func (c *Cache) Put(key string, value []byte) {
	name := nameOf(key)
	content := append(checksum(name, value), value...)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.makeRoom(int64(len(content))) || os.MkdirAll(c.folder, 0o700) != nil {
		return
	}
	file, err := os.CreateTemp(c.folder, name+".*")
	if err != nil {
		return
	}
	_, err = file.Write(content)
	if file.Close() != nil || err != nil || os.Rename(file.Name(), filepath.Join(c.folder, name)) != nil {
		_ = os.Remove(file.Name())
	}
}

func (c *Cache) makeRoom(size int64) bool {
	if size > c.limit {
		return false
	}
	if size > c.room {
		c.room = max(size, c.limit/8)
		c.shrinkTo(c.limit - c.room)
	}
	c.room -= size
	return true
}

// ours matches entries, and what a killed process left of one.
var ours = regexp.MustCompile(`^[0-9a-f]{64}(\.\d+)?$`)

func (c *Cache) shrinkTo(size int64) {
	entries, _ := os.ReadDir(c.folder)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && ours.MatchString(entry.Name()) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files {
		if size -= file.Size(); size < 0 {
			_ = os.Remove(filepath.Join(c.folder, file.Name()))
		}
	}
}

func nameOf(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:])
}

// checksum covers the name too, so that no entry can pass for another.
func checksum(name string, value []byte) []byte {
	hash := sha256.New()
	hash.Write([]byte(name))
	hash.Write(value)
	return hash.Sum(nil)
}
