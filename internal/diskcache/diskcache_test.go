package diskcache

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

func valueOf(key string) []byte { return bytes.Repeat([]byte(key), 1000/len(key)) }

func must(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func folderSize(t *testing.T, folder string) (size int64) {
	entries, err := os.ReadDir(folder)
	must(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		must(t, err)
		size += info.Size()
	}
	return size
}

func TestDamagedEntriesAreAbsentUntilReplaced(t *testing.T) {
	c := New(filepath.Join(t.TempDir(), "new"), 1<<20)
	c.Put("other", valueOf("other"))
	other, err := os.ReadFile(filepath.Join(c.folder, nameOf("other")))
	must(t, err)
	for name, damage := range map[string]func([]byte) []byte{
		"emptied":   func([]byte) []byte { return nil },
		"truncated": func(b []byte) []byte { return b[:len(b)-1] },
		"flipped":   func(b []byte) []byte { b[500] ^= 1; return b },
		"swapped":   func([]byte) []byte { return other },
	} {
		c.Put("key", valueOf("key"))
		if got, ok := New(c.folder, 1<<20).Get("key"); !ok || !bytes.Equal(got, valueOf("key")) {
			t.Fatal("another process does not find the entry")
		}
		path := filepath.Join(c.folder, nameOf("key"))
		content, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, damage(content), 0o600))
		if _, ok := c.Get("key"); ok {
			t.Errorf("an entry that was %s is trusted", name)
		}
	}
}

func TestTheLeastRecentlyUsedMakeRoom(t *testing.T) {
	const limit = 20_000
	c := New(t.TempDir(), limit)
	stranger, leftover := filepath.Join(c.folder, "notes.txt"), filepath.Join(c.folder, nameOf("killed")+".123")
	age := func(path string, minutes int) {
		must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Duration(minutes)*time.Minute)))
	}
	must(t, os.WriteFile(stranger, nil, 0o600))
	must(t, os.WriteFile(leftover, valueOf("killed"), 0o600))
	age(stranger, 1000)
	age(leftover, 1000)
	for i := range 100 {
		key := fmt.Sprint(i)
		c.Put(key, valueOf(key))
		age(filepath.Join(c.folder, nameOf(key)), 100-i)
		if _, ok := c.Get("0"); !ok {
			t.Fatalf("the entry in constant use was dropped for number %d", i)
		}
		if size := folderSize(t, c.folder); size > limit {
			t.Fatalf("the folder holds %d bytes", size)
		}
	}
	c.Put("huge", make([]byte, limit))
	for key, want := range map[string]bool{"1": false, "huge": false, "90": true, "99": true} {
		if _, ok := c.Get(key); ok != want {
			t.Errorf("entry %s is there: %v", key, ok)
		}
	}
	if _, err := os.Stat(stranger); err != nil {
		t.Error("a file that is not the cache's was removed")
	}
	if _, err := os.Stat(leftover); err == nil {
		t.Error("an abandoned file was kept")
	}
}

// Caches share nothing but the folder, just as processes do.
func TestManyUsersOfOneFolder(t *testing.T) {
	const users, limit = 8, 16_000
	folder := t.TempDir()
	var all sync.WaitGroup
	for user := range users {
		all.Go(func() {
			c := New(folder, limit)
			for i := range 200 {
				key := fmt.Sprint((i*7 + user) % 60)
				if got, ok := c.Get(key); ok && !bytes.Equal(got, valueOf(key)) {
					t.Errorf("entry %s is wrong", key)
				}
				c.Put(key, valueOf(key))
			}
		})
	}
	all.Wait()
	if size := folderSize(t, folder); size == 0 || size > limit+(users-1)*limit/8 {
		t.Errorf("the folder holds %d bytes", size)
	}
}

func TestAnUnusableFolderIsAnEmptyCache(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	c := New(filepath.Join(file, "below"), 1<<20)
	c.Put("key", valueOf("key"))
	if _, ok := c.Get("key"); ok {
		t.Error("an entry was found")
	}
}
