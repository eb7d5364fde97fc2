package changes

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
)

// step is a change that Apply has to make.
type step struct {
	*entry
	found snapshot // on the host, at the check
	want  version
	// staged is the new version's path in the staging directory, or "" if it needs none.
	staged string
}

// puts reports whether the step needs a new file, symlink or directory.
func (st *step) puts() bool { return st.want.exists() && (!st.want.isDir() || !st.found.isDir()) }

// check compares the chosen changes with the host's files. It returns the steps that
// remain to be made and those that the host already has, or a *ConflictError.
func (s *Set) check(ctx context.Context, host hostTree, o Options) (steps, done []step, err error) {
	chosen := s.choose(o)
	var conflicts []string
	kept := map[string]bool{} // directories that still hold something
	for i := range slices.Backward(s.entries) {
		if !chosen[i] {
			continue
		}
		st := step{entry: &s.entries[i], want: s.entries[i].new}
		st.found, err = host.look(ctx, st.path, measure)
		if err != nil {
			return nil, nil, fmt.Errorf("%q: %w", st.path, err)
		}
		st.want.mode &^= setID
		if st.want.isDir() && st.found.isDir() {
			st.want.mode |= st.found.mode & setGID // the host's own choice
		}
		if st.found.identity == st.want.identity {
			done = append(done, st)
			continue
		}
		// There is no conflict if the host still has the old version, or if both sides
		// have a directory whose mode was not changed by both.
		ok := st.found.identity == st.old.identity && (!st.stale || o.Into != nil) ||
			st.found.isDir() && st.want.isDir() && (!st.old.isDir() || o.Into != nil) ||
			// Another checkout has its own umask.
			o.Into != nil && st.found.sameContent(st.old.identity)
		if host.isMount(st.path) {
			ok = false
		}
		if ok && st.want.exists() {
			ok = s.hasDir(host, chosen, path.Dir(st.path))
		}
		if ok && st.found.isDir() && !st.want.isDir() {
			names, err := host.list(st.path)
			if err != nil {
				return nil, nil, fmt.Errorf("%q: %w", st.path, err)
			}
			for _, name := range names {
				name = path.Join(st.path, name)
				j, known := s.find(name)
				if !known && !s.protected(name, o) {
					conflicts = append(conflicts, name)
				}
				kept[st.path] = kept[st.path] || !known || !chosen[j] || kept[name]
			}
			if kept[st.path] && !st.want.exists() {
				continue
			}
			ok = !kept[st.path]
		}
		if !ok {
			conflicts = append(conflicts, st.path)
		}
		steps = append(steps, st)
	}
	if len(conflicts) > 0 {
		slices.SortFunc(conflicts, comparePaths)
		return nil, nil, &ConflictError{conflicts}
	}
	slices.Reverse(steps)
	return steps, done, nil
}

// hasDir reports whether dir is, or will be, a directory on the host and not a symlink.
func (s *Set) hasDir(host hostTree, chosen []bool, dir string) bool {
	if i, changed := s.find(dir); changed && chosen[i] {
		return s.entries[i].new.isDir()
	}
	return host.isDir(dir)
}

// stagedNames assigns paths in the staging directory, in the order of the steps. A new
// directory is staged with its contents, so that one rename puts all of it in place.
type stagedNames map[string]string

func (dirs stagedNames) next(i int, name string, isDir bool) string {
	staged := strconv.Itoa(i)
	if parent, ok := dirs[path.Dir(name)]; ok {
		staged = parent + "/" + path.Base(name)
	}
	if isDir {
		dirs[name] = staged
	}
	return staged
}

// beforeWrite is a hook by which tests kill or fail a transaction at each write.
var beforeWrite = func() error { return nil }

// write makes one change on disk, after calling beforeWrite.
func write(change func() error) error {
	if err := beforeWrite(); err != nil {
		return err
	}
	return change()
}
