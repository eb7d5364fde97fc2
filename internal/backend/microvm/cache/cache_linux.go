package cache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

const (
	format     = "v1"
	stampsFile = "stamps"

	// Making an entry removes those beyond these bounds.
	maxEntries = 32
	maxIdle    = 14 * 24 * time.Hour
)

// Cache is a directory of entries.
type Cache struct{ root *state.Root }

// Open makes the cache beneath dir if need be.
func Open(dir string) (*Cache, error) {
	dir = filepath.Join(dir, format)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// Whoever can write here chooses what every guest runs.
	var st unix.Stat_t
	if err := unix.Stat(dir, &st); err != nil || int(st.Uid) != os.Geteuid() || st.Mode&0o077 != 0 {
		return nil, fmt.Errorf("%s must belong to this user and have mode 0700", dir)
	}
	root, err := state.Open(dir)
	return &Cache{root}, err
}

// Entry is a finished directory.
type Entry struct {
	dir    string
	names  []string
	stamps string
}

// Path returns the path of one of the entry's files.
func (e *Entry) Path(name string) string { return filepath.Join(e.dir, name) }

// Stamp returns a line that changes when the file at path does.
func Stamp(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return "missing\n"
	}
	st := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintln(st.Ino, st.Size, st.Mtim, st.Ctim)
}

func (e *Entry) stamp() string {
	var b strings.Builder
	for _, name := range e.names {
		b.WriteString(name + " " + Stamp(e.Path(name)))
	}
	return b.String()
}

// ID returns a string that changes each time the entry is rebuilt.
func (e *Entry) ID() string { return e.stamps }

// Intact reports whether the files are still as they were made.
func (e *Entry) Intact() bool { return e.stamp() == e.stamps }

// Discard makes the next Get build the entry anew.
func (e *Entry) Discard() {
	if e.Intact() {
		_ = os.RemoveAll(e.dir)
	}
}

func (e *Entry) load() bool {
	record := e.Path(stampsFile)
	stamps, err := os.ReadFile(record)
	e.stamps = string(stamps)
	if err != nil || !e.Intact() {
		return false
	}
	_ = os.Chtimes(record, time.Time{}, time.Now()) // for trim
	return true
}

// Get returns the entry for key. If there is none or it is stale, build makes
// the named files in an empty directory, while other processes wait.
func (c *Cache) Get(ctx context.Context, kind, key string, names []string, build func(dir string) error) (*Entry, error) {
	sum := sha256.Sum256([]byte(key))
	e := &Entry{dir: filepath.Join(c.root.Base(), fmt.Sprintf("%s-%x", kind, sum[:16])), names: names}
	if e.load() {
		return e, nil
	}
	if err := os.MkdirAll(c.root.Base(), 0o700); err != nil {
		return nil, err
	}
	lockFile := e.dir + ".lock"
	lock, err := flock.WaitPath(ctx, lockFile, unix.O_CREAT, flock.Exclusive)
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", lockFile, err)
	}
	defer lock.Release()
	defer os.Remove(lockFile) // while it is still locked
	if e.load() {
		return e, nil
	}
	work, err := c.root.New()
	if err != nil {
		return nil, err
	}
	defer func() { _ = state.Remove(work, ids.Map{}) }()
	made := &Entry{dir: filepath.Join(work, "entry"), names: names}
	if err := os.Mkdir(made.dir, 0o700); err != nil {
		return nil, err
	}
	if err := build(made.dir); err != nil {
		return nil, err
	}
	if err := made.seal(); err != nil {
		return nil, err
	}
	if err := errors.Join(os.RemoveAll(e.dir), os.Rename(made.dir, e.dir)); err != nil {
		return nil, err
	}
	e.stamps = made.stamps
	c.trim()
	return e, nil
}

// seal makes the files read-only and the caller's, since the VMM may have written them
// as another user, and records their stamps.
func (e *Entry) seal() error {
	for _, name := range e.names {
		f, err := os.Open(e.Path(name))
		if err != nil {
			return err
		}
		if err := errors.Join(f.Chown(os.Geteuid(), os.Getegid()), f.Chmod(0o444), f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	e.stamps = e.stamp()
	return os.WriteFile(e.Path(stampsFile), []byte(e.stamps), 0o600)
}

// trim removes the least recently used entries beyond maxEntries, and those unused for
// maxIdle.
func (c *Cache) trim() {
	type use struct {
		dir  string
		idle time.Duration
	}
	var uses []use
	entries, _ := os.ReadDir(c.root.Base())
	for _, entry := range entries {
		dir := filepath.Join(c.root.Base(), entry.Name())
		if info, err := os.Stat(filepath.Join(dir, stampsFile)); err == nil {
			uses = append(uses, use{dir, time.Since(info.ModTime())})
		}
	}
	slices.SortFunc(uses, func(a, b use) int { return cmp.Compare(a.idle, b.idle) })
	for i, u := range uses {
		if i >= maxEntries || u.idle > maxIdle {
			_ = os.RemoveAll(u.dir)
		}
	}
}
