package changes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/ids"
	"github.com/sandbox/sandbox/internal/owner"
	"github.com/sandbox/sandbox/internal/state"
)

// Apply makes the chosen changes in the host folder. It checks every path,
// then writes every file to a staging folder, and only then renames them into
// place: a conflict, a full disk or the end of ctx changes nothing. What is
// already as it should be is passed over, so a failed Apply can be repeated.
func (s *Set) Apply(ctx context.Context, o Options) error {
	if err := o.validate(); err != nil {
		return err
	}
	dir := s.source.Target
	if o.Into != nil {
		dir = *o.Into
	} else if dir == "" {
		return errors.New("the workspace came from the image and has no host folder; name one with rootfs.Into")
	}
	agent := owner.New(s.source.Map)
	defer agent.Close()
	host, err := openTree(agent, dir, "")
	if err != nil {
		return err
	}
	defer host.close()
	a := applier{Set: s, host: host, modes: map[string]uint32{}, folders: map[string]bool{}, known: map[string]bool{}}
	id, err := host.id()
	switch {
	case err != nil:
		return err
	case id == s.target: // under any name, it keeps all its checks
		o.Into, a.ledger = nil, s.source.Ledger
	case o.Into == nil:
		return fmt.Errorf("%s is no longer the folder that the sandbox saw", dir)
	}
	unlock, err := host.lock(ctx)
	if err != nil {
		return fmt.Errorf("nothing was applied: lock %s: %w", dir, err)
	}
	defer unlock()
	if a.steps, err = s.check(ctx, host, o); err != nil || len(a.steps) == 0 {
		return err
	}
	err = a.run(ctx)
	return cmp.Or(err, a.finishFolders())
}

type applier struct {
	*Set
	host    *tree
	ledger  *Ledger
	steps   []step
	staging int
	modes   map[string]uint32 // that folders get at the end
	folders map[string]bool   // that were written to
	known   map[string]bool   // folders whose mode the host cannot have changed
	flushed int               // files that were synced one by one
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (a *applier) run(ctx context.Context) error {
	top, err := a.writable(".")
	if err != nil {
		return err
	}
	// A killed Apply leaves its staging folder, for the next to remove.
	state.Sweep(fdPath(top))
	root, err := state.At(fdPath(top))
	if err != nil {
		return err
	}
	staging, err := root.New()
	if err != nil {
		return err
	}
	defer func() { _ = state.Remove(staging, ids.Map{}) }()
	if a.staging, err = a.host.agent.OpenDir(top, path.Base(staging)); err != nil {
		return err
	}
	defer unix.Close(a.staging)

	for i, st := range a.steps {
		if err := cmp.Or(ctx.Err(), a.permitted(st), a.stage(ctx, strconv.Itoa(i), st)); err != nil {
			return fmt.Errorf("nothing was applied: %q: %w", st.path, err)
		}
	}
	if a.flushed > maxFlushes {
		if err := unix.Syncfs(a.staging); err != nil {
			return fmt.Errorf("nothing was applied: %w", err)
		}
	}
	if err := cmp.Or(a.recheck(), ctx.Err()); err != nil {
		return err
	}
	for _, st := range slices.Backward(a.steps) {
		if err := a.clear(st); err != nil {
			return fmt.Errorf("applied in part: remove %q: %w", st.path, err)
		}
	}
	for i, st := range a.steps {
		if err := a.place(strconv.Itoa(i), st); err != nil {
			return fmt.Errorf("applied in part: write %q: %w", st.path, err)
		}
	}
	return nil
}

// stage makes a step's new file, link or folder in the staging folder.
func (a *applier) stage(ctx context.Context, name string, st step) error {
	if !st.want.exists() || st.want.isDir() && st.found.isDir() {
		return nil
	}
	uid, gid, inherited := a.ownerFor(st)
	if st.want.isLink() {
		target, err := a.content.read(st.want)
		if err == nil {
			err = unix.Symlinkat(string(target), a.staging, name)
		}
		if err != nil {
			return err
		}
		return unlessRefused(unix.Fchownat(a.staging, name, uid, gid, unix.AT_SYMLINK_NOFOLLOW))
	}
	flags, mode := unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, st.want.mode&0o7777
	if st.want.isDir() {
		if err := unix.Mkdirat(a.staging, name, 0o700); err != nil {
			return err
		}
		flags, mode = unix.O_RDONLY|unix.O_DIRECTORY, mode|inherited|0o700
	}
	fd, err := unix.Openat(a.staging, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), st.path)
	_, err = owner.CopySparse(ctx, f, 0, a.content.open(st.want), st.want.size)
	return cmp.Or(err, unlessRefused(unix.Fchown(fd, uid, gid)), unix.Fchmod(fd, mode), a.flush(f, st), f.Close())
}

// Past maxFlushes files, one sync of the file system costs less than one each.
const maxFlushes = 100

// flush keeps a power cut from leaving a name without its content.
func (a *applier) flush(f *os.File, st step) error {
	if st.want.isDir() {
		return nil
	}
	if a.flushed++; a.flushed > maxFlushes {
		return nil
	}
	return f.Sync()
}

// permitted foresees the refusals that would stop a step after others were made.
func (a *applier) permitted(st step) error {
	me := uint32(os.Geteuid())
	if st.found.isDir() && st.want.isDir() {
		if me != 0 && me != st.found.stat.Uid {
			return unix.EPERM
		}
		return nil
	}
	dir, err := a.host.dir(path.Dir(st.path))
	if err != nil {
		return nil // an earlier step makes it
	}
	var folder, staging unix.Stat_t
	switch err := cmp.Or(unix.Fstat(dir, &folder), unix.Fstat(a.staging, &staging)); {
	case err != nil:
		return err
	case folder.Dev != staging.Dev && st.want.exists():
		return unix.EXDEV // a subvolume
	case me == 0 || me == folder.Uid:
		return nil
	case folder.Mode&unix.S_ISVTX != 0 && st.found.exists() && me != st.found.stat.Uid:
		return unix.EPERM
	}
	return unix.Faccessat(dir, ".", unix.W_OK|unix.X_OK, unix.AT_EACCESS)
}

// unlessRefused lets a file stay the caller's where it cannot be given away.
func unlessRefused(err error) error {
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

// ownerFor returns the owner of the file that a step replaces, or else of the
// nearest folder above, and the set-group-id bit that a new folder inherits.
func (a *applier) ownerFor(st step) (uid, gid int, inherited uint32) {
	like := st.found.stat
	if !st.found.exists() {
		for dir := path.Dir(st.path); ; dir = path.Dir(dir) {
			var err error
			if like, err = a.host.stat(dir); err == nil && like.Mode&typeMask == typeDir || dir == "." {
				break
			}
		}
		inherited = like.Mode & unix.S_ISGID
	}
	switch {
	case os.Geteuid() == 0:
		return int(like.Uid), int(like.Gid), inherited
	case st.found.exists() || inherited != 0:
		return -1, int(like.Gid), inherited
	}
	return -1, os.Getegid(), 0
}

// recheck catches what the host wrote while the files were staged.
func (a *applier) recheck() error {
	var conflicts []string
	for _, st := range a.steps {
		now, err := a.host.stat(st.path)
		was := st.found.stat
		if err != nil {
			now = unix.Stat_t{}
		}
		if now.Ino != was.Ino || !st.found.isDir() && (now.Ctim != was.Ctim || now.Size != was.Size) {
			conflicts = append(conflicts, st.path)
		}
	}
	if len(conflicts) > 0 {
		return &ConflictError{conflicts}
	}
	return nil
}

// writable opens a folder, and lifts its owner's own restrictions, and those of
// the folders above, until the end.
func (a *applier) writable(dir string) (int, error) {
	if a.folders[dir] {
		return a.host.dir(dir)
	}
	if dir != "." {
		if _, err := a.writable(path.Dir(dir)); err != nil {
			return -1, err
		}
	}
	fd, err := a.host.dir(dir)
	if err != nil {
		return -1, err
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return -1, err
	}
	a.folders[dir] = true
	if !a.late(st.Ctim) || a.ledger.has(dir, version{identity: identity{mode: st.Mode}}) {
		a.known[dir] = true
	}
	if me := os.Geteuid(); st.Mode&0o700 == 0o700 || me == 0 || me != int(st.Uid) {
		return fd, nil
	}
	if _, ok := a.modes[dir]; !ok {
		a.modes[dir] = st.Mode
	}
	return fd, unix.Chmod(fdPath(fd), st.Mode&0o7777|0o700)
}

// clear removes what a step deletes, or what a rename could not replace.
func (a *applier) clear(st step) error {
	if !st.found.exists() || st.want.exists() && st.found.isDir() == st.want.isDir() {
		return nil
	}
	dir, err := a.writable(path.Dir(st.path))
	if err != nil {
		return err
	}
	flags := 0
	if st.found.isDir() {
		flags = unix.AT_REMOVEDIR
	}
	if err := unix.Unlinkat(dir, path.Base(st.path), flags); err != nil {
		return err
	}
	delete(a.modes, st.path)
	delete(a.folders, st.path)
	a.ledger.record(st.path, version{})
	return nil
}

func (a *applier) place(staged string, st step) error {
	if !st.want.exists() {
		return nil
	}
	if !st.want.isDir() || !st.found.isDir() {
		dir, err := a.writable(path.Dir(st.path))
		if err != nil {
			return err
		}
		if err := unix.Renameat(a.staging, staged, dir, path.Base(st.path)); err != nil {
			return err
		}
	}
	if st.want.isDir() {
		a.modes[st.path], a.known[st.path] = st.want.mode, true
	}
	a.ledger.record(st.path, st.want)
	return nil
}

// finishFolders gives folders their modes, the deepest first.
func (a *applier) finishFolders() (first error) {
	for dir := range a.modes {
		a.folders[dir] = true
	}
	delete(a.folders, ".")
	dirs := slices.SortedFunc(maps.Keys(a.folders), comparePaths)
	slices.Reverse(dirs)
	for _, dir := range append(dirs, ".") {
		fd, err := a.host.dir(dir)
		var st unix.Stat_t
		if err == nil {
			err = unix.Fstat(fd, &st)
		}
		if mode, ok := a.modes[dir]; ok && err == nil {
			st.Mode = mode | st.Mode&unix.S_ISGID
			err = unix.Chmod(fdPath(fd), st.Mode&0o7777)
		}
		if err != nil {
			first = cmp.Or(first, fmt.Errorf("applied in part: set the mode of %q: %w", dir, err))
			continue
		}
		if !a.known[dir] {
			st.Mode = 0
		}
		a.ledger.recordFolder(dir, st.Mode, st.Mtim.Nano())
	}
	return first
}
