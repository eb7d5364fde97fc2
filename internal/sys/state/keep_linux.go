package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// KeptSuffix ends the name of a symlink that keeps the work in the state directory
// beside it. A directory cannot be renamed while an overlay uses it, so the symlink holds the
// name meanwhile. Remove, or a sweep, then moves the directory there.
const KeptSuffix = ".kept"

// Keeper keeps the work in one state directory for as long as anyone asks. The
// zero value is ready, and safe for concurrent use.
type Keeper struct {
	mu    sync.Mutex
	link  string
	holds int
}

// Keep makes the work in dir outlast Remove and this process, until release. It
// returns the path to find it by.
func (k *Keeper) Keep(dir string) (link string, release func(), err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.holds == 0 {
		k.link = Beside(dir).Name(KeptSuffix)
		if err := os.Symlink(filepath.Base(dir), k.link); err != nil {
			return "", nil, fmt.Errorf("state folder: %w", err)
		}
	}
	k.holds++
	return k.link, sync.OnceFunc(k.release), nil
}

func (k *Keeper) release() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.holds--; k.holds == 0 {
		_ = os.Remove(k.link) // which at worst keeps the work
	}
}

// Remove is the package's Remove, but for the work that is kept.
func (k *Keeper) Remove(dir string, m ids.Map) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.holds == 0 {
		return Remove(dir, m)
	}
	return removeUnlessKept(dir, m, k.link)
}

// keptBy returns the directory that an entry of base keeps, if it is one of this
// user's links.
func keptBy(base, name string) (target string, ok bool) {
	if !strings.HasSuffix(name, KeptSuffix) {
		return "", false
	}
	link := filepath.Join(base, name)
	var st unix.Stat_t
	if unix.Lstat(link, &st) != nil || int(st.Uid) != os.Geteuid() {
		return "", false
	}
	target, err := os.Readlink(link)
	return target, err == nil
}

// removeUnlessKept is Remove for a directory that link, unless empty, keeps. The
// work in such a one takes the link's place, and the rest is removed.
func removeUnlessKept(dir string, m ids.Map, link string) error {
	if link == "" {
		return Remove(dir, m)
	}
	hasWork, err := trim(dir, m)
	if !hasWork && err == nil {
		return errors.Join(os.Remove(link), Remove(dir, m))
	}
	defer unlock(dir)
	// Where this fails, the link still leads to the work and keeps it.
	if unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, link, unix.RENAME_EXCHANGE) == nil {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}

func trim(dir string, m ids.Map) (hasWork bool, err error) {
	entries, err := os.ReadDir(dir)
	agent := owner.New(m)
	defer agent.Close()
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		if !slices.Contains([]string{WorkspaceUpper, RootUpper, GitUpper}, entry.Name()) {
			err = errors.Join(err, agent.RemoveAll(name))
		} else if unix.Rmdir(name) != nil {
			hasWork = true
		}
	}
	return hasWork, err
}
