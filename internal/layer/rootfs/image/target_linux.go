package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

var errOccupied = fmt.Errorf("%w and is not empty, or is not a directory; remove it or name another", fs.ErrExist)

// target is the directory that an image is being saved to.
//
// If possible, the image is built beside the directory and renamed over it. A mount
// point, or a directory whose parent is read-only, cannot be replaced and is filled in
// place. In that case a marker symlink takes the manifest's name until the save is
// complete. It keeps Acquire from mistaking the unfinished image for a plain root
// directory, and tells a later save that it may remove what it finds.
type target struct {
	*Builder
	path    string
	parents []string    // made for it, the deepest first
	held    *flock.Lock // on path, if that existed
	inPlace bool        // the marker is there
}

// openTarget reserves an absolute path. The caller must close the target.
func openTarget(ctx context.Context, path string) (*target, error) {
	for tries := 1; ; tries++ {
		t := &target{path: path}
		err := t.open(ctx)
		if err == nil {
			return t, nil
		}
		t.close()
		// Another save may just have removed a parent that it had made.
		if !errors.Is(err, fs.ErrNotExist) || tries == 3 {
			return nil, err
		}
	}
}

func (t *target) open(ctx context.Context) error {
	if err := t.makeParents(); err != nil {
		return err
	}
	_, err := os.Lstat(t.path)
	if err == nil {
		err = t.openExisting(ctx)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err != nil {
		return err
	}
	base := filepath.Dir(t.path)
	if t.inPlace {
		base = t.path
	}
	state.Sweep(base)
	t.Builder, err = NewBuilder(base, Limits{})
	if err != nil {
		return cannotWrite(base, err)
	}
	if t.inPlace {
		t.makePrivate()
	}
	return nil
}

// cannotWrite reduces err to its errno, since its path is a temporary name that would
// mean nothing to the user.
func cannotWrite(dir string, err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("cannot write in %s: %w", dir, err)
}

func (t *target) makeParents() error {
	for dir := filepath.Dir(t.path); ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		t.parents = append(t.parents, dir)
	}
	return os.MkdirAll(filepath.Dir(t.path), 0o777)
}

func (t *target) openExisting(ctx context.Context) error {
	real, err := filepath.EvalSymlinks(t.path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w as a symlink that leads nowhere; make its target, or name another", fs.ErrExist)
	} else if err != nil {
		return err
	}
	t.path = real
	t.held, err = flock.TryPath(t.path, unix.O_DIRECTORY, flock.Exclusive)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EWOULDBLOCK) {
		return errOccupied
	} else if err != nil {
		return err
	}
	if unfinished(t.path) {
		if err := t.removeUnfinished(); err != nil {
			return fmt.Errorf("remove an interrupted save: %w", err)
		}
	}
	entries, err := os.ReadDir(t.path)
	if err != nil {
		return err
	}
	for _, e := range entries {
		// mkfs leaves this one in a new ext4 volume.
		if e.Name() != "lost+found" || !e.IsDir() {
			return errOccupied
		}
	}
	if len(entries) == 0 && t.replaceable() {
		return nil
	}
	if err := unix.Symlinkat(unfinishedMarker, t.held.FD, manifestName); err != nil {
		return cannotWrite(t.path, err)
	}
	t.inPlace = true
	return nil
}

// replaceable reports whether rename can put another directory at t.path.
func (t *target) replaceable() bool {
	parent, err := unix.Open(filepath.Dir(t.path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(parent)
	var st unix.Stat_t
	switch {
	case unix.Fstat(parent, &st) != nil, unix.Faccessat(parent, ".", unix.W_OK|unix.X_OK, unix.AT_EACCESS) != nil:
		return false
	case st.Mode&unix.S_ISVTX != 0 && !ownedByCaller(t.held):
		return false
	case st.Dev != t.held.Stat.Dev: // also a Btrfs subvolume
		return false
	}
	// A bind mount can have its parent's device number.
	fd, err := unix.Openat2(parent, filepath.Base(t.path), &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV})
	if err != nil {
		return false
	}
	unix.Close(fd)
	return true
}

// makePrivate gives the directory the owner and mode that a renamed one would have, if the
// caller may. The layers are private either way.
func (t *target) makePrivate() {
	if ownedByCaller(t.held) || unix.Fchown(t.held.FD, os.Geteuid(), -1) == nil {
		_ = unix.Fchmod(t.held.FD, 0o700)
	}
}

// seal finishes the image but does not publish it, so close can still undo everything.
func (t *target) seal(ctx context.Context, digest string, c Config, m ids.Map) error {
	result, err := t.finish(ctx, digest, c, m)
	if err != nil {
		return err
	}
	return writeJSON(filepath.Join(t.dir(), manifestName), result)
}

// sync waits until the packs and the manifest are on disk. The trees can be made again from
// those. Nothing interrupts the wait, so a cancelled call leaves it to end by itself.
func (t *target) sync(ctx context.Context) error {
	names := []string{filepath.Join(t.dir(), manifestName)}
	for i := range t.layers {
		dir := filepath.Join(t.dir(), layersName, strconv.Itoa(i))
		names = append(names, filepath.Join(dir, packName), dir)
	}
	names = append(names, filepath.Join(t.dir(), layersName), t.dir())
	done := make(chan error, 1)
	go func() {
		// One commit of the file system's journal serves calls that wait together.
		errs := make([]error, len(names))
		for from := 0; from < len(names); from += syncAtOnce {
			var group sync.WaitGroup
			for i := from; i < min(from+syncAtOnce, len(names)); i++ {
				group.Go(func() { errs[i] = syncPath(names[i]) })
			}
			group.Wait()
		}
		done <- cmp.Or(errs...)
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

const syncAtOnce = 16

func syncPath(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

func (t *target) moveIn(name string) error {
	return unix.Renameat(unix.AT_FDCWD, filepath.Join(t.dir(), name), t.held.FD, name)
}

// commit makes the sealed image the one at t.path.
func (t *target) commit(ctx context.Context) error {
	if err := t.sync(ctx); err != nil {
		return err
	}
	if t.inPlace {
		return t.commitInPlace()
	}
	err := unix.Rename(t.dir(), t.path)
	if errors.Is(err, fs.ErrExist) {
		return errOccupied
	} else if err != nil {
		return err
	}
	parent, err := os.Open(filepath.Dir(t.path))
	if err != nil {
		return nil // a directory can be writable and yet not readable
	}
	defer parent.Close()
	return parent.Sync()
}

func (t *target) commitInPlace() error {
	if err := cmp.Or(t.moveIn(layersName), unix.Fsync(t.held.FD)); err != nil {
		return err
	}
	if err := t.moveIn(manifestName); err != nil {
		return err
	}
	t.inPlace = false
	return unix.Fsync(t.held.FD)
}

// close releases the target. Unless the image was committed, it also restores the
// directory to its earlier state.
func (t *target) close() {
	if t.Builder != nil {
		t.Close()
	}
	// What cannot be removed stays private and marked, for the next save.
	if t.inPlace {
		if err := t.removeUnfinished(); err == nil {
			_ = unix.Fchown(t.held.FD, int(t.held.Stat.Uid), -1)
			_ = unix.Fchmod(t.held.FD, t.held.Stat.Mode&0o7777)
		}
	}
	if t.held != nil {
		t.held.Release()
	}
	for _, dir := range t.parents {
		_ = unix.Rmdir(dir) // refused where it holds the image
	}
}

func (t *target) removeUnfinished() error {
	state.Sweep(t.path)
	agent := owner.New(ids.For(0, 0, true))
	defer agent.Close()
	for _, name := range []string{layersName, treeName, ownersName, manifestName} {
		if err := agent.RemoveAt(t.held.FD, name); err != nil {
			return err
		}
	}
	return nil
}
