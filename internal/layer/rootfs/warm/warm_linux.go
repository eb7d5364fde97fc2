package warm

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// A workspace's caches go when they are older than maxAge, or than those of maxWorkspaces others.
const (
	maxAge        = 30 * 24 * time.Hour
	maxWorkspaces = 64
)

// trashPrefix starts the name of a directory that is being removed. A half-removed cache must
// never be used.
const trashPrefix = "trash-"

// Caches is one workspace's directory, held against removal.
type Caches struct {
	dir          string
	held, uppers *flock.Lock
}

func place(base, workspace string) string {
	sum := sha256.Sum256([]byte(workspace))
	return filepath.Join(base, "v1", fmt.Sprintf("%x", sum[:12]))
}

// Open makes or finds the caches of a workspace, whose symlinks must be resolved.
func Open(base, workspace string) (*Caches, error) {
	dir := place(base, workspace)
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		sweep(filepath.Dir(dir))
	}
	if err := os.MkdirAll(dir+"/own", 0o700); err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	held, err := flock.TryPath(dir, unix.O_DIRECTORY, flock.Shared)
	if err != nil {
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	_ = os.Chtimes(dir, time.Time{}, time.Now())
	return &Caches{dir: dir, held: held}, nil
}

// Own is the directory that commands write to directly. Tools expect to share a cache, so any
// number of runs may use it at once.
func (c *Caches) Own() string { return c.dir + "/own" }

// OwnBy is like Own, for commands whose host ids are not the caller's. The directory belongs to
// those ids, so that a set-id file in it is never root's. It returns "" on failure.
func (c *Caches) OwnBy(commands ids.Owner) string {
	dir := c.Own() + "-" + strconv.Itoa(int(commands.UID))
	if os.MkdirAll(dir, 0o700) != nil || os.Lchown(dir, int(commands.UID), int(commands.GID)) != nil {
		return ""
	}
	return dir
}

// Uppers returns the directory for the upper layers of commands with these host ids. It returns ""
// while another run has it, since an upper layer can be mounted only once.
func (c *Caches) Uppers(commands ids.Owner) string {
	dir := c.dir + "/upper-" + strconv.Itoa(int(commands.UID))
	if c.uppers != nil {
		return dir
	}
	if !state.HoldsUppers(c.dir) {
		return ""
	}
	if os.Mkdir(dir, 0o700) == nil && os.Geteuid() == 0 {
		_ = os.Chown(dir, int(commands.UID), int(commands.GID)) // the overlay fails otherwise, and is left out
	}
	c.uppers, _ = flock.TryPath(dir, unix.O_DIRECTORY, flock.Exclusive)
	if c.uppers == nil {
		return ""
	}
	return dir
}

// Close releases the directory. No sandbox may still have it mounted.
func (c *Caches) Close() {
	if c.uppers != nil {
		c.uppers.Release()
	}
	c.held.Release()
}

// Discard removes the caches of a workspace, unless a run is using them.
func Discard(base, workspace string) error {
	err := discard(place(base, workspace))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func discard(dir string) error {
	lock, err := flock.TryPath(dir, unix.O_DIRECTORY|unix.O_NOFOLLOW, flock.Exclusive)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("another run is using %s", dir)
	} else if err != nil {
		return err
	}
	defer lock.Release()
	trash := filepath.Join(filepath.Dir(dir), trashPrefix+rand.Text())
	if err := os.Rename(dir, trash); err != nil {
		return err
	}
	return state.Remove(trash, ids.Map{})
}

// sweep makes room for one more workspace. What it cannot remove, the next one tries again.
func sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	var infos []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return cmp.Compare(b.ModTime().UnixNano(), a.ModTime().UnixNano()) })
	for i, info := range infos {
		if i >= maxWorkspaces-1 || time.Since(info.ModTime()) > maxAge || strings.HasPrefix(info.Name(), trashPrefix) {
			_ = discard(filepath.Join(dir, info.Name()))
		}
	}
}
