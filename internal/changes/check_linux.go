package changes

import (
	"context"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// step is a change that Apply has to make.
type step struct {
	*entry
	found sighting // on the host, at the check
	want  version
}

// check returns the steps that remain to be made, or a *ConflictError.
func (s *Set) check(ctx context.Context, host *tree, o Options) ([]step, error) {
	chosen := s.choose(o)
	var steps []step
	var conflicts []string
	kept := map[string]bool{} // folders that still hold something
	for i := range slices.Backward(s.entries) {
		if !chosen[i] {
			continue
		}
		st := step{entry: &s.entries[i], want: s.entries[i].new}
		var err error
		if st.found, err = host.look(ctx, st.path, measure); err != nil {
			return nil, fmt.Errorf("%q: %w", st.path, err)
		}
		if st.want.mode &^= setID; st.want.isDir() && st.found.isDir() {
			st.want.mode |= st.found.mode & unix.S_ISGID // the host's own choice
		}
		if st.found.identity == st.want.identity {
			continue
		}
		ok := st.found.identity == st.old.identity && (!st.stale || o.Into != nil) ||
			st.found.isDir() && st.want.isDir() && (!st.old.isDir() || o.Into != nil) ||
			// Another checkout has its own umask.
			o.Into != nil && st.found.sameContent(st.old.identity)
		if dir, err := host.dir(path.Dir(st.path)); err == nil && mounted(dir, path.Base(st.path)) {
			ok = false
		}
		if ok && st.want.exists() {
			ok = s.hasFolder(host, chosen, path.Dir(st.path))
		}
		if ok && st.found.isDir() && !st.want.isDir() {
			names, err := host.list(st.path)
			if err != nil {
				return nil, fmt.Errorf("%q: %w", st.path, err)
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
		return nil, &ConflictError{conflicts}
	}
	slices.Reverse(steps)
	return steps, nil
}

// hasFolder reports whether dir is, or will be, a real folder on the host.
func (s *Set) hasFolder(host *tree, chosen []bool, dir string) bool {
	if i, changed := s.find(dir); changed && chosen[i] {
		return s.entries[i].new.isDir()
	}
	_, err := host.dir(dir)
	return err == nil
}
