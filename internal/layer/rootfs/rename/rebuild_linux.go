package rename

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

const (
	// maxEntries bounds one rebuild, and so the caller's memory.
	maxEntries = 1_000_000

	// The helper serves nothing else during a plan, not even a timeout's kill. So a plan
	// handles at most batchEntries entries, and ends once it has copied batchBytes.
	batchEntries = 128
	batchBytes   = 4 << 20

	// maxRounds bounds how often a directory is emptied while a command adds to it.
	maxRounds = 8
)

var (
	errTooMany   = errors.New("it holds over 1,000,000 entries")
	errAbandoned = errors.New("the call's process has ended")
)

// rebuilder rebuilds one tree. Its methods take paths relative to parent.
type rebuilder struct {
	*Assistant
	parent *os.File // holds the tree's top directory
	base   string   // parent's path, for messages
	wanted func() bool

	entries int
	// copied has the first path of each file with several hard links, by the id that the
	// file had before it was copied up.
	copied map[fileID]string
}

// failedAt adds a path to a bare errno.
func failedAt(name string, err error) error {
	if errno, bare := err.(unix.Errno); bare { //nolint:errorlint // a wrapped one has its path
		return fmt.Errorf("that failed at %.300q: %w", name, errno)
	}
	return err
}

func (r *rebuilder) at(name string, err error) error { return failedAt(path.Join(r.base, name), err) }

// rebuild makes a directory, which is an entry of parent, exist in the upper layer alone.
func (r *rebuilder) rebuild(parent *os.File, dir string, depth int) error {
	if depth >= owner.MaxDepth {
		return owner.ErrTooDeep
	}
	st, err := r.copyUpDir(parent, path.Base(dir))
	if err != nil || !mayBeMerged(&st) {
		return r.at(dir, err)
	}
	d, err := r.open(parent, path.Base(dir), st)
	if err != nil {
		return r.at(dir, err)
	}
	defer d.file.Close()
	lockedDirs, err := r.copyUpEntries(d, dir, depth)
	if err == nil {
		err = r.replace(parent, d, dir, lockedDirs)
	}
	if err != nil {
		_ = r.restore(d) // the first error says more
	}
	return r.at(dir, err)
}

// copyUpEntries brings all that d holds into the upper layer, and returns the status of
// its locked subdirectories by name.
func (r *rebuilder) copyUpEntries(d *directory, dir string, depth int) (lockedDirs map[string]unix.Statx_t, err error) {
	names, err := d.names(maxEntries - r.entries)
	if err != nil {
		return nil, err
	}
	r.entries += len(names)
	lockedDirs = map[string]unix.Statx_t{}
	var subdirs []string
	for batch := range slices.Chunk(names, batchEntries) {
		stats, err := r.stat(d, batch)
		if err != nil {
			return nil, err
		}
		var files []file
		for i, st := range stats {
			switch name := path.Join(dir, batch[i]); {
			case st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0:
				return nil, errMountPoint(path.Join(r.base, name))
			case st.Mode&unix.S_IFMT == unix.S_IFDIR:
				subdirs = append(subdirs, name)
			case st.Mode != 0:
				files = append(files, file{name, st})
			}
			if locked(st.Mode) {
				lockedDirs[batch[i]] = st
			}
		}
		if err := r.copyUpFiles(d, files); err != nil {
			return nil, err
		}
	}
	for _, name := range subdirs {
		if !r.wanted() {
			return nil, errAbandoned
		}
		// A command may remove a directory meanwhile.
		if err := r.rebuild(d.file, name, depth+1); err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, err
		}
	}
	return lockedDirs, nil
}

// replace puts a new directory, with the same entries, in the place of old.
func (r *rebuilder) replace(parent *os.File, old *directory, dir string, lockedDirs map[string]unix.Statx_t) error {
	name := path.Base(dir)
	staging := stagingName(name)
	remove := func() error {
		return r.undo(func(p *plan.Plan) {
			p.Call("rmdir", unix.SYS_UNLINKAT, p.File(parent), p.String(staging), plan.Int(unix.AT_REMOVEDIR)).Tolerate(unix.ENOENT)
		})
	}
	fresh, err := r.createLike(parent, staging, old)
	if err != nil {
		_ = remove() // it is empty, if it exists
		return err
	}
	defer fresh.file.Close()
	unlock := func() error {
		return r.undo(func(p *plan.Plan) { p.Call("chmod", unix.SYS_FCHMOD, p.File(fresh.file), unlockedMode(&old.was)) })
	}

	for range maxRounds {
		if err = r.moveEntries(old, fresh, lockedDirs); err != nil {
			break
		}
		err = r.do(func(p *plan.Plan) {
			at := p.File(parent)
			addModeAndTimes(p, p.File(fresh.file), &old.was)
			p.Call("rename", unix.SYS_RENAMEAT2, at, p.String(staging), at, p.String(name))
		})
		if err == nil {
			return nil
		}
		if errUnlock := unlock(); errUnlock != nil || !errors.Is(err, unix.ENOTEMPTY) {
			break
		}
	}
	_ = r.moveEntries(fresh, old, lockedDirs) // if it fails, so does remove
	if errRemove := remove(); errRemove != nil {
		return fmt.Errorf("%w, and some entries are left in %.300q", r.at(dir, err), path.Join(r.base, path.Dir(dir), staging))
	}
	return err
}

// moveEntries moves every entry that it can. It never replaces one: a name that is taken
// is left where it is.
func (r *rebuilder) moveEntries(from, to *directory, lockedDirs map[string]unix.Statx_t) error {
	names, err := from.names(maxEntries)
	if err != nil {
		return err
	}
	move := func(names ...string) error {
		return r.do(func(p *plan.Plan) {
			source, target := p.File(from.file), p.File(to.file)
			for _, name := range names {
				entry := p.String(name)
				p.Call("rename", unix.SYS_RENAMEAT2, source, entry, target, entry, plan.Int(unix.RENAME_NOREPLACE)).
					Tolerate(unix.ENOENT, unix.EEXIST)
			}
		})
	}
	var plain []string
	for _, name := range names {
		st, isLocked := lockedDirs[name]
		if !isLocked {
			plain = append(plain, name)
			continue
		}
		// Moving a directory rewrites its "..", which needs permission to write to it.
		sub, errOpen := r.open(from.file, name, st)
		if errOpen == nil {
			err = cmp.Or(err, move(name), r.restore(sub), sub.file.Close())
		}
		err = cmp.Or(err, errOpen)
	}
	for batch := range slices.Chunk(plain, batchEntries) {
		err = cmp.Or(err, move(batch...))
	}
	return err
}
