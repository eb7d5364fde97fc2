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

// KeptSuffix ends the name of a symlink that marks the work in a state directory as
// kept. The symlink points to that directory, which cannot be renamed while an overlay
// uses it. Remove, or a sweep, later renames the directory to the symlink's name, so the
// path that the user was given stays valid.
const KeptSuffix = ".kept"

// Keeper keeps the work in one state directory for as long as any call of Keep has not
// been released. The zero value is ready, and safe for concurrent use.
type Keeper struct {
	mu    sync.Mutex
	link  string
	holds int
}

// Keep makes the work in dir survive Remove and the death of this process, until release
// is called. It returns the path at which the user can find the work.
func (k *Keeper) Keep(dir string) (link string, release func(), err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.holds == 0 {
		k.link = Beside(dir).Name(KeptSuffix)
		if err := os.Symlink(filepath.Base(dir), k.link); err != nil {
			return "", nil, fmt.Errorf("state directory: %w", err)
		}
	}
	k.holds++
	return k.link, sync.OnceFunc(k.release), nil
}

// Held reports whether the work is being kept.
func (k *Keeper) Held() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.holds > 0
}

func (k *Keeper) release() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.holds--
	if k.holds == 0 {
		_ = os.Remove(k.link) // which at worst keeps the work
	}
}

// Remove is like the package's Remove, but spares the work if it is being kept.
func (k *Keeper) Remove(dir string, m ids.Map) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.holds == 0 {
		return Remove(dir, m)
	}
	return removeUnlessKept(dir, m, k.link)
}

// keptBy returns the name of the directory that an entry of base marks as kept. ok is
// false unless the entry is such a symlink and belongs to this user.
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

// removeUnlessKept removes dir. If link is not empty, it is the symlink that marks dir
// as kept: then only the entries without work are removed, and dir is renamed to link.
func removeUnlessKept(dir string, m ids.Map, link string) error {
	if link == "" {
		return Remove(dir, m)
	}
	unite(dir, m)
	hasWork, err := trim(dir, m)
	if !hasWork && err == nil {
		return errors.Join(os.Remove(link), Remove(dir, m))
	}
	defer unlock(dir)
	// If the exchange fails, the symlink still leads to the work and still keeps it.
	errExchange := unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, link, unix.RENAME_EXCHANGE)
	if errExchange == nil {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}

// trim removes everything in dir except the upper layers that hold work, and reports
// whether there are any.
func trim(dir string, m ids.Map) (hasWork bool, err error) {
	entries, err := os.ReadDir(dir)
	agent := owner.New(m)
	defer agent.Close()
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		if !slices.Contains([]string{WorkspaceUpper, RootUpper, GitUpper, Checkpointed}, entry.Name()) {
			err = errors.Join(err, agent.RemoveAll(name))
			continue
		}
		errRmdir := unix.Rmdir(name) // succeeds only if the layer is empty
		if errRmdir != nil {
			hasWork = true
		}
	}
	return hasWork, err
}
