package cache

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
)

type fixture struct {
	*Cache
	t      *testing.T
	builds atomic.Int32
}

func newFixture(t *testing.T) *fixture {
	c, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return &fixture{Cache: c, t: t}
}

func (f *fixture) get(key string) *Entry {
	e, err := f.Get(f.t.Context(), "test", key, []string{"file"}, func(dir string) error {
		f.builds.Add(1)
		return os.WriteFile(filepath.Join(dir, "file"), []byte(key), 0o600)
	})
	if err != nil {
		f.t.Error(err)
	}
	return e
}

func (f *fixture) entries() int {
	list, _ := os.ReadDir(f.root.Base())
	return len(list)
}

func TestBuiltOnceForEachKey(t *testing.T) {
	f := newFixture(t)
	var wg sync.WaitGroup
	for i := range 16 {
		wg.Go(func() { f.get(fmt.Sprint(i % 2)) })
	}
	wg.Wait()
	if content, _ := os.ReadFile(f.get("1").Path("file")); f.builds.Load() != 2 || string(content) != "1" || f.entries() != 2 {
		t.Errorf("%d builds, %d entries, content %q", f.builds.Load(), f.entries(), content)
	}
}

func TestStaleEntriesAreBuiltAgain(t *testing.T) {
	for name, spoil := range map[string]func(*fixture, *Entry) error{
		"changed": func(_ *fixture, e *Entry) error {
			return errors.Join(os.Chmod(e.Path("file"), 0o600), os.Truncate(e.Path("file"), 1))
		},
		"removed":   func(_ *fixture, e *Entry) error { return os.Remove(e.Path("file")) },
		"no cache":  func(f *fixture, _ *Entry) error { return os.RemoveAll(f.root.Base()) },
		"discarded": func(_ *fixture, e *Entry) error { e.Discard(); return nil },
	} {
		f := newFixture(t)
		e := f.get("key")
		if err := spoil(f, e); err != nil || e.Intact() {
			t.Fatalf("%s: still intact, or %v", name, err)
		}
		if content, _ := os.ReadFile(f.get("key").Path("file")); f.builds.Load() != 2 || string(content) != "key" {
			t.Errorf("%s: %d builds, content %q", name, f.builds.Load(), content)
		}
	}
}

func TestFailedBuildLeavesNothing(t *testing.T) {
	f, failure := newFixture(t), errors.New("failure")
	_, err := f.Get(t.Context(), "test", "key", nil, func(dir string) error {
		return errors.Join(os.WriteFile(dir+"/part", nil, 0o600), failure)
	})
	if !errors.Is(err, failure) || f.entries() != 0 {
		t.Errorf("%v, with %d entries", err, f.entries())
	}
}

func TestSizeIsBounded(t *testing.T) {
	f := newFixture(t)
	for i := range maxEntries + 3 {
		f.get(fmt.Sprint(i))
	}
	if f.entries() != maxEntries {
		t.Errorf("%d entries", f.entries())
	}
}

func TestRefusesADirectoryThatOthersCanWrite(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(os.Mkdir(dir+"/"+format, 0o700), os.Chmod(dir+"/"+format, 0o777)); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir); err == nil {
		t.Error("it was accepted")
	}
}
