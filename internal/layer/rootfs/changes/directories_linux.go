package changes

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// directories is what a transaction knows of the host's directories, by path.
type directories struct {
	touched map[string]bool   // those that it writes to or moves, and those above
	known   map[string]bool   // those whose mode the host cannot have changed
	lifted  map[string]uint32 // the original mode of those that deny their owner access
	final   map[string]uint32 // the modes to set at the end
}

func newDirectories() directories {
	return directories{map[string]bool{}, map[string]bool{}, map[string]uint32{}, map[string]uint32{}}
}

// noteDirectories records the directories that the steps touch. It changes nothing, so
// that their modes are in the journal before any is changed.
func (a *applier) noteDirectories() error {
	if err := a.note("."); err != nil {
		return err
	}
	created := map[string]bool{}
	for _, st := range a.steps {
		dir := path.Dir(st.path)
		if st.found.isDir() {
			dir = st.path
		}
		if !created[dir] {
			if err := a.note(dir); err != nil {
				return fmt.Errorf("%q: %w", dir, err)
			}
		}
		created[st.path] = st.puts() && st.want.isDir()
	}
	for _, st := range a.steps {
		if st.want.isDir() {
			a.dirs.final[st.path] = st.want.mode
		} else {
			delete(a.dirs.final, st.path)
		}
	}
	return nil
}

func (a *applier) note(dir string) error {
	if a.dirs.touched[dir] {
		return nil
	}
	if dir != "." {
		if err := a.note(path.Dir(dir)); err != nil {
			return err
		}
	}
	_, st, err := a.host.statDir(dir)
	if err != nil {
		return err
	}
	a.dirs.touched[dir] = true
	a.dirs.known[dir] = !a.late(st.Ctim) || a.ledger.has(dir, version{identity: identity{mode: st.Mode}})
	if me := os.Geteuid(); st.Mode&0o700 != 0o700 && me != 0 && me == int(st.Uid) {
		a.dirs.lifted[dir], a.dirs.final[dir] = st.Mode, st.Mode
	}
	return nil
}

// lift gives the owner full access to a directory that denies it, such as one of mode
// 0555. The mode is restored at the end of the transaction.
func (a *applier) lift(dir string) error {
	mode, ok := a.dirs.lifted[dir]
	if !ok {
		return nil
	}
	fd, err := a.host.dir(dir)
	if err != nil {
		return err
	}
	return write(func() error { return unix.Chmod(fdPath(fd), mode&0o7777|0o700) })
}

// setDirectoryModes calls setDirectoryMode for each directory except the top one,
// deepest first.
func (a *applier) setDirectoryModes(modes map[string]uint32) (first error) {
	dirs := slices.AppendSeq(slices.Collect(maps.Keys(modes)), maps.Keys(a.dirs.touched))
	slices.SortFunc(dirs, comparePaths)
	for _, dir := range slices.Backward(slices.Compact(dirs)) {
		if dir != "." {
			first = cmp.Or(first, a.setDirectoryMode(dir, modes))
		}
	}
	return first
}

// setDirectoryMode gives a directory its entry of modes, if it has one, and tells
// the ledger how it was left.
func (a *applier) setDirectoryMode(dir string, modes map[string]uint32) error {
	fd, st, err := a.host.statDir(dir)
	if owner.Gone(err) {
		return nil
	}
	if mode, ok := modes[dir]; ok && err == nil && st.Mode != mode|st.Mode&unix.S_ISGID {
		st.Mode = mode | st.Mode&unix.S_ISGID
		err = write(func() error { return unix.Chmod(fdPath(fd), st.Mode&0o7777) })
	}
	if err != nil {
		return fmt.Errorf("set the mode of %q: %w", dir, err)
	}
	if !a.dirs.known[dir] {
		st.Mode = 0
	}
	a.ledger.recordDir(dir, st.Mode, st.Mtim.Nano())
	return nil
}
