package changes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// applyPlain is Apply for every system. It takes the same steps as applyNative, and undoes them
// after a failure, but it keeps no journal. If the process dies, each path has its old file
// or its new one, and applying the same changes again does the rest.
func (s *Set) applyPlain(ctx context.Context, dir string, o Options) error {
	host, leave, err := enterPlain(ctx, dir)
	if err != nil {
		return err
	}
	defer leave()
	gitLocksIn(host, dir).release() // those of an Apply that was killed
	var ledger *Ledger
	switch id, err := host.id(); {
	case err != nil:
		return err
	case id == s.target:
		o.Into, ledger = nil, s.source.Ledger
	case o.Into == nil:
		return fmt.Errorf("%s is no longer the directory that the sandbox saw", dir)
	}
	merged, release, err := s.mergeWith(ctx, host, o)
	if err != nil {
		return fmt.Errorf("nothing was applied: %w", err)
	}
	defer release()
	return merged.applyWithCommits(ctx, plainWriter(ctx, host, ledger), o)
}

// enterPlain locks a directory until leave, and removes what killed Applies have staged there.
func enterPlain(ctx context.Context, dir string) (host *plainTree, leave func(), err error) {
	unlock, err := lockApplies(ctx, dir)
	if err != nil {
		return nil, nil, fmt.Errorf("nothing was applied: %w", err)
	}
	state.Sweep(dir)
	if host, err = openPlain(dir); err != nil {
		unlock()
		return nil, nil, err
	}
	return host, func() { host.Close(); unlock() }, nil
}

func plainWriter(ctx context.Context, host *plainTree, ledger *Ledger) writer {
	transact := func(s *Set, o Options) error { return s.transactPlain(ctx, host, ledger, o) }
	return writer{host, transact, func(dir string) (writer, func(), error) {
		other, leave, err := enterPlain(ctx, dir)
		return plainWriter(ctx, other, nil), leave, err
	}}
}

// plainApplier is one transaction of applyPlain.
type plainApplier struct {
	*Set
	host    *nofollow.Tree
	staging string // the name of the staging directory
	steps   []step
	undos   []func() error
	// cleared lists the paths that were moved aside with all beneath them.
	cleared []string
}

func (s *Set) transactPlain(ctx context.Context, host *plainTree, ledger *Ledger, o Options) error {
	steps, done, err := s.check(ctx, host, o)
	if err != nil {
		return err
	}
	defer ledger.applied()
	if len(steps) > 0 {
		err = (&plainApplier{Set: s, steps: steps}).transact(ctx, host.dir)
	}
	if _, conflict := errors.AsType[*ConflictError](err); conflict || errors.Is(err, errPartly) {
		return err
	} else if err != nil {
		return fmt.Errorf("nothing was applied: %w", err)
	}
	for _, st := range slices.Concat(steps, done) {
		s.noteApplied(host, ledger, st)
	}
	return nil
}

// errPartly is ErrUnfinished without a journal.
var errPartly = partly{}

type partly struct{}

func (partly) Error() string {
	return "applied in part; mend the cause, and apply the same changes again"
}
func (partly) Is(target error) bool { return target == ErrUnfinished }

func (a *plainApplier) transact(ctx context.Context, dir string) (err error) {
	if a.host, err = nofollow.Open(dir, nofollow.Write); err != nil {
		return err
	}
	defer a.host.Close()
	root, err := state.At(dir)
	if err != nil {
		return err
	}
	staging, err := root.New()
	if err != nil {
		return err
	}
	defer func() { _ = state.Remove(staging, ids.Map{}) }() // the next Apply sweeps what is left
	a.staging = filepath.Base(staging)

	names := stagedNames{}
	for i := range a.steps {
		if st := &a.steps[i]; st.puts() {
			st.staged = a.staging + "/" + names.next(i, st.path, st.want.isDir())
			if err := cmp.Or(ctx.Err(), write(func() error { return a.stage(ctx, st) })); err != nil {
				return fmt.Errorf("%q: %w", st.path, err)
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := a.place(); err != nil {
		for _, undo := range slices.Backward(a.undos) {
			if errUndo := undo(); errUndo != nil {
				return fmt.Errorf("%w: %w; then undo: %w", errPartly, err, errUndo)
			}
		}
		return err
	}
	if err := a.finish(); err != nil {
		return fmt.Errorf("%w: %w", errPartly, err)
	}
	return nil
}

func (a *plainApplier) stage(ctx context.Context, st *step) error {
	like := a.ownerFor(st)
	dir, err := a.host.Dir(path.Dir(st.staged))
	if err != nil {
		return err
	}
	f, err := a.content.createIn(ctx, dir, path.Base(st.staged), st.want)
	if err == nil && like != nil {
		uid, gid := owner.Of(like)
		_ = dir.Lchown(path.Base(st.staged), int(uid), int(gid)) // otherwise it stays the caller's
	}
	if f == nil {
		return err
	}
	return cmp.Or(f.Chmod(st.want.fileMode()), f.Sync(), f.Close())
}

// ownerFor returns the file whose owner a new one gets, if the caller is root.
func (a *plainApplier) ownerFor(st *step) fs.FileInfo {
	if os.Geteuid() != 0 {
		return nil
	}
	like := st.found.info
	for dir := st.path; like == nil && dir != "."; {
		dir = path.Dir(dir)
		like, _ = a.host.Lstat(dir) // a directory above serves as well
	}
	return like
}

// place renames the staged files into place. What they replace goes to the staging directory.
func (a *plainApplier) place() error {
	for _, st := range a.steps {
		if st.found.exists() && !a.unchanged(st) {
			return &ConflictError{[]string{st.path}}
		}
	}
	// Additions come first, so that a moved file is always at its old path or its new one.
	for _, replacing := range []bool{false, true} {
		for _, st := range a.steps {
			if strings.Count(st.staged, "/") != 1 || st.found.exists() != replacing {
				continue
			}
			if err := a.placeOne(st); err != nil {
				if _, conflict := errors.AsType[*ConflictError](err); !conflict {
					err = fmt.Errorf("write %q: %w", st.path, err)
				}
				return err
			}
		}
	}
	return nil
}

// unchanged reports whether the host still has the file that check found.
func (a *plainApplier) unchanged(st step) bool {
	now, err := a.host.Lstat(st.path)
	was := st.found.info
	return err == nil && os.SameFile(now, was) && (was.IsDir() || now.Size() == was.Size() && now.ModTime().Equal(was.ModTime()))
}

func (a *plainApplier) placeOne(st step) error {
	aside := st.staged + ".old"
	occupant, err := a.host.Lstat(st.path)
	switch {
	case nofollow.Gone(err) && !st.found.exists():
		return a.rename(st.staged, st.path, st.path)
	case err != nil:
		return err
	case !st.found.exists():
		// If the file system ignores case, the name's other spelling may be about to be deleted.
		i := slices.IndexFunc(a.steps, func(other step) bool {
			return !other.want.exists() && path.Dir(other.path) == path.Dir(st.path) && os.SameFile(other.found.info, occupant)
		})
		if i < 0 {
			return &ConflictError{[]string{st.path}}
		}
		return a.replace(a.steps[i].path, aside, st)
	case !a.unchanged(st):
		return &ConflictError{[]string{st.path}}
	case !st.found.isFile() || st.want.isDir():
		return a.replace(st.path, aside, st)
	}
	// A hard link keeps the old file, so that one rename can replace it atomically.
	top := a.host.Top()
	if err := top.Link(st.path, aside); err != nil {
		return a.replace(st.path, aside, st)
	}
	if err := write(func() error { return top.Rename(st.staged, st.path) }); err != nil {
		return err
	}
	a.undos = append(a.undos, func() error { return a.move(aside, st.path, st.path) })
	return nil
}

// replace takes two renames, between which the path is missing.
func (a *plainApplier) replace(old, aside string, st step) error {
	if err := a.rename(old, aside, old); err != nil {
		return err
	}
	a.cleared = append(a.cleared, old)
	return a.rename(st.staged, st.path, st.path)
}

// rename is move, with its undoing noted.
func (a *plainApplier) rename(from, to, real string) error {
	err := write(func() error { return a.move(from, to, real) })
	if err == nil {
		a.undos = append(a.undos, func() error { return a.move(to, from, real) })
	}
	return err
}

// move renames between the staging directory and real, which is from or to.
func (a *plainApplier) move(from, to, real string) error {
	// This checks the way there for symlinks, and lifts the modes on it.
	if _, err := a.host.Dir(path.Dir(real)); err != nil {
		return err
	}
	return a.host.Top().Rename(from, to)
}

// finish deletes, and sets the modes of directories, deepest first. That cannot be undone.
func (a *plainApplier) finish() error {
	for _, st := range slices.Backward(a.steps) {
		var err error
		switch {
		case st.want.isDir():
			err = a.inParent(st, func(dir *os.Root, name string) error { return dir.Chmod(name, st.want.fileMode()) })
		case st.want.exists(), slices.ContainsFunc(a.cleared, func(dir string) bool { return pathname.Within(st.path, dir) }):
		case a.unchanged(st): // a file that the host has written since the check stays
			err = a.inParent(st, (*os.Root).Remove)
			if names, _ := a.host.Names(st.path); len(names) > 0 {
				err = nil
			}
		}
		if err != nil {
			return fmt.Errorf("%q: %w", st.path, err)
		}
	}
	return nil
}

func (a *plainApplier) inParent(st step, change func(dir *os.Root, name string) error) error {
	dir, err := a.host.Dir(path.Dir(st.path))
	if err != nil {
		return err
	}
	return write(func() error { return change(dir, path.Base(st.path)) })
}
