package changes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/commits"
)

// writer is one of the two ways to apply a Set: applyNative's, or applyPlain's.
type writer struct {
	host destination
	// transact applies a Set to host.
	transact func(*Set, Options) error
	enter    enterFunc
}

// enterFunc returns the writer of another directory, which it locks until leave.
type enterFunc func(dir string) (w writer, leave func(), err error)

// applyWithCommits applies s, and also lands the repository's history if o selects it.
func (s *Set) applyWithCommits(ctx context.Context, to writer, o Options) error {
	if !s.landsCommits(o) {
		return to.transact(s, o)
	}
	w, err := s.commits, s.commits.err
	if err == nil && o.Into != nil {
		w, err = w.into(*o.Into)
	}
	if err != nil {
		return fmt.Errorf("nothing was applied: %w", err)
	}
	if w.dir == "." {
		return w.landOutside(ctx, to.enter, func() error { return to.transact(s, o) })
	}
	return w.land(ctx, to.host, s.content, o.Into == nil, func(history *Set) error {
		both := *s
		both.content = history.content
		both.entries = slices.DeleteFunc(slices.Clone(s.entries), func(e entry) bool { return s.gitDirOf(e.path) == w.dir })
		both.entries = append(both.entries, history.entries...)
		slices.SortFunc(both.entries, func(a, b entry) int { return comparePaths(a.path, b.path) })
		return to.transact(&both, o)
	})
}

// landOutside lands the work in a git directory that is not in the workspace. That takes a
// transaction of its own. first runs once every check has passed, before the transaction.
func (w *gitWork) landOutside(ctx context.Context, enter enterFunc, first func() error) error {
	dir := w.repository.Dir
	to, leave, err := enter(dir)
	if err != nil {
		return err
	}
	defer leave()
	(&gitLocks{to.host, "."}).release()
	return w.land(ctx, to.host, w.from.content, true, func(history *Set) error {
		if err := first(); err != nil {
			return err
		}
		if err := to.transact(history, Options{}); err != nil {
			return fmt.Errorf("%s, unlike the working tree, lacks the new history: %w", dir, err)
		}
		return nil
	})
}

// land takes git's locks, checks the work, and has transact write the result. host holds the
// git directory at w.dir, and the caller holds host's lock. The result's spool extends under.
// original says that the repository is the one that commands saw.
func (w *gitWork) land(ctx context.Context, host destination, under *spool, original bool, transact func(history *Set) error) (err error) {
	locks := &gitLocks{host, w.dir}
	defer func() {
		// The locks protect an unfinished transaction until the next Apply finishes it, which
		// needs a journal.
		if !errors.Is(err, ErrUnfinished) || errors.Is(err, errPartly) {
			locks.release()
		}
	}()
	history := &Set{content: under.extended(), source: Source{Temp: w.from.source.Temp, Map: w.from.source.Map}}
	defer history.Close()
	pending, err := w.repository.Pending(w.Work)
	if err == nil {
		err = locks.take(ctx, w.repository.Locks(pending))
	}
	if err == nil {
		err = w.plan(ctx, host, history)
	}
	if moved, ok := errors.AsType[*commits.MovedError](err); ok {
		conflict := new(ConflictError)
		for _, name := range moved.Paths {
			conflict.Paths = append(conflict.Paths, path.Join(w.shownDir(), name))
		}
		return conflict
	} else if err != nil {
		return fmt.Errorf("nothing was applied: %w", err)
	}
	if err := transact(history); err != nil || !original {
		return err
	}
	w.settle()
	return nil
}

// settle makes the commands' own files the baseline. The host's may differ from them, since
// they are merged, but the next change starts from what commands see.
func (w *gitWork) settle() {
	w.landed.Store(true)
	ledger := w.from.source.Ledger
	for _, e := range w.from.entries {
		if name, ok := w.relative(e.path); ok && w.repository.ComesBack(name) {
			ledger.record(e.path, e.new, w.from.content)
		}
	}
	ledger.applied()
}

// plan fills history with the entries that land the work.
func (w *gitWork) plan(ctx context.Context, host hostTree, history *Set) error {
	// New files are as open as the git directory is, which also suits a shared repository.
	top, err := host.look(ctx, w.dir, measure)
	if err != nil {
		return err
	}
	wanted := map[string]version{}
	want := func(name string, content []byte, perm uint32) (err error) {
		var v version
		if content != nil {
			v, err = history.content.add(ctx, typeFile|top.mode&perm, bytes.NewReader(content), int64(len(content)))
		}
		wanted[path.Join(w.dir, name)] = v
		return err
	}
	files, err := w.repository.Plan(ctx, w.Work, func(name string, content []byte) error { return want(name, content, 0o444) })
	if err != nil {
		return err
	}
	err = w.repository.LargeFiles(ctx, w.Work, func(name string, content *io.SectionReader) (err error) {
		wanted[path.Join(w.dir, name)], err = history.content.add(ctx, typeFile|top.mode&0o666, content, content.Size())
		return err
	})
	if err != nil {
		return err
	}
	for name, content := range files {
		if err := want(name, content, 0o666); err != nil {
			return err
		}
	}
	if err := w.addDirectories(host, wanted, typeDir|top.mode&0o777); err != nil {
		return err
	}
	for _, name := range slices.SortedFunc(maps.Keys(wanted), comparePaths) {
		found, err := host.look(ctx, name, measure)
		switch v := wanted[name]; {
		case err != nil:
			return fmt.Errorf("%q: %w", name, err)
		case found.isLink():
			return fmt.Errorf("%q is a symlink on the host, and Apply follows none", name)
		case found.isDir() && v.isDir():
		default:
			history.entries = append(history.entries, entry{path: name, old: found.version, new: v, history: true})
		}
	}
	return nil
}

// addDirectories adds the parents of the wanted files. It also removes the directories that
// git leaves behind when it deletes refs, where they are in the way of a file.
func (w *gitWork) addDirectories(host hostTree, wanted map[string]version, mode uint32) error {
	var removeBeneath func(dir string) error
	removeBeneath = func(dir string) error {
		names, err := host.list(dir)
		for i := 0; i < len(names) && err == nil; i++ {
			name := dir + "/" + names[i]
			if host.isDir(name) {
				wanted[name], err = version{}, removeBeneath(name)
			}
		}
		return err
	}
	for name, v := range maps.Clone(wanted) {
		if !v.exists() {
			continue
		}
		if err := removeBeneath(name); err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
		for dir := path.Dir(name); dir != w.dir; dir = path.Dir(dir) {
			if wanted[dir].isBlob() {
				return &commits.MovedError{Paths: []string{dir}}
			}
			wanted[dir] = version{identity: identity{mode: mode}}
		}
	}
	return nil
}
