package changes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/commits"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// gitWork is what commands did to the workspace's repository, under rootfs.Commits.
type gitWork struct {
	repository *commits.Repository // nil with err
	// from has the changes of the git directory, at the path dir. That is the Set itself,
	// or, with a dir of ".", the Set of a git directory outside the workspace.
	from *Set
	dir  string
	commits.Work

	pending []commits.Change
	err     error // why nothing can land
	landed  atomic.Bool
}

// IncludeCommits makes the repository's new history one of the changes. Call it before the
// Set is shared. It does nothing if the host's directory has no repository.
func (s *Set) IncludeCommits() {
	gitDir, common, err := commits.Locate(s.source.Target)
	if s.source.Target == "" || errors.Is(err, fs.ErrNotExist) {
		return
	}
	switch dir := dirWithin(s.source.Target, common); {
	case err != nil:
		s.commits = &gitWork{from: s, dir: ".git", err: err}
	case dir != "":
		s.commits = newGitWork(s, dir, gitDir, common)
	case s.git != nil && s.git.source.Lower == common:
		s.commits = newGitWork(s.git, ".", gitDir, common)
	default:
		s.commits = &gitWork{from: s, dir: ".git", err: fmt.Errorf("%s is not the git directory that the sandbox saw", common)}
	}
}

// dirWithin returns the relative path of a directory strictly beneath top, or "".
func dirWithin(top, dir string) string {
	top, err := filepath.EvalSymlinks(top)
	rest, ok := strings.CutPrefix(dir, top+string(filepath.Separator))
	if err != nil || !ok {
		return ""
	}
	return filepath.ToSlash(rest)
}

func newGitWork(from *Set, dir, gitDir, common string) *gitWork {
	w := &gitWork{from: from, dir: dir, Work: commits.Work{Files: map[string]commits.File{}, Since: from.source.Since}}
	if w.Since.IsZero() { // a copy keeps the time only in its baseline
		w.Since = from.source.Ledger.baseline().Since()
	}
	w.Landed = w.isBaseline
	for i := range from.entries {
		e := &from.entries[i]
		if name, ok := w.relative(e.path); ok && (e.old.isBlob() || e.new.isBlob() || e.base.isBlob()) {
			w.Files[name] = from.gitFile(e)
		}
	}
	w.repository, w.err = commits.Open(gitDir, common)
	if w.err == nil {
		w.pending, w.err = w.repository.Pending(w.Work)
	}
	return w
}

func (w *gitWork) isBaseline(name string, content []byte) bool {
	name = path.Join(w.dir, name)
	base, _ := w.from.source.Ledger.lookup(name)
	v, _ := measure(context.Background(), typeFile, bytes.NewReader(content), int64(len(content))) // memory cannot fail
	return w.from.source.Ledger.placed(name) && base.Hash == v.hash
}

// relative translates a path of w.from to one in the git directory.
func (w *gitWork) relative(name string) (string, bool) {
	if w.dir == "." {
		return name, true
	}
	return strings.CutPrefix(name, w.dir+"/")
}

func (s *Set) gitFile(e *entry) commits.File {
	base := e.old
	if e.stale {
		base = e.base
	}
	f := commits.File{New: s.content.section(e.new), Base: s.content.section(base), Symlink: e.new.isLink()}
	f.Unknown = f.Base == nil && (e.stale || base.isBlob())
	if e.written > 0 {
		f.Written = time.Unix(0, e.written)
	}
	return f
}

// section gives random access to a regular file, or returns nil if it is not held.
func (s *spool) section(v version) *io.SectionReader {
	if !v.held || v.mode&typeMask != typeFile {
		return nil
	}
	return io.NewSectionReader(heldFile{s, v}, 0, v.size)
}

type heldFile struct {
	spool *spool
	version
}

func (f heldFile) ReadAt(p []byte, at int64) (int, error) {
	skipped, _ := slices.BinarySearch(f.offsets, at-at%owner.Chunk)
	rest := f.version
	rest.offsets, rest.at = rest.offsets[skipped:], rest.at+int64(skipped)*owner.Chunk
	return io.ReadFull(&spoolReader{f.spool, rest, at}, p)
}

// landsCommits reports whether an Apply with these options has history to land, or to
// fail for. The history is selected as a whole. Options.Git takes git's files as they are.
func (s *Set) landsCommits(o Options) bool {
	w := s.commits
	named := func(name string) bool {
		return path.Clean(name) == "." || pathname.Within(path.Clean(name), w.shownDir())
	}
	return w != nil && (w.err != nil || len(w.pending) > 0) && (!o.Git || w.dir == ".") &&
		(o.Only == nil || slices.ContainsFunc(o.Only, named))
}

// shownDir is the git directory's name in a list of changes.
func (w *gitWork) shownDir() string {
	if w.dir == "." {
		return ".git"
	}
	return w.dir
}

// withCommits adds to a list the refs, logs and index that Apply would write. If it would
// refuse them, the git directory itself stands for them.
func (s *Set) withCommits(list []Change, o Options) []Change {
	if !s.landsCommits(o) {
		return list
	}
	w := s.commits
	if w.err != nil {
		list = append(list, Change{Path: w.shownDir(), Kind: Modified, Mode: fs.ModeDir | 0o755, OldMode: fs.ModeDir | 0o755})
	}
	for _, p := range w.pending {
		c := Change{Path: path.Join(w.shownDir(), p.Path), Kind: Modified, Mode: 0o644, OldMode: 0o644}
		if f := w.Files[p.Path]; f.New != nil {
			c.Size = f.New.Size()
		}
		switch {
		case p.Deleted:
			c.Kind, c.Mode = Deleted, 0
		case p.Added:
			c.Kind, c.OldMode = Added, 0
		}
		list = append(list, c)
	}
	slices.SortStableFunc(list, func(a, b Change) int { return comparePaths(a.Path, b.Path) })
	return list
}

// HasFiles reports whether anything but git's history has changed, and so belongs in a patch.
func (s *Set) HasFiles(o Options) bool { return len(s.List(o)) > len(s.withCommits(nil, o)) }

// leftOutOf returns the files of a git directory that did not reach the host. from and dir
// say which directory that is, as in gitWork.
func (w *gitWork) leftOutOf(from *Set, dir string, files []looseFile) []looseFile {
	if w == nil || w.from != from || w.dir != dir || w.err != nil || len(w.pending) > 0 && !w.landed.Load() {
		return files
	}
	return slices.DeleteFunc(files, func(f looseFile) bool {
		name := strings.TrimPrefix(f.path, "/")
		return w.repository.ComesBack(name) || commits.IsLargeFile(name) ||
			strings.HasPrefix(name, "objects/") && !strings.HasPrefix(name, "objects/info/")
	})
}

// into returns the work as it would land in another copy of the workspace.
func (w *gitWork) into(dir string) (*gitWork, error) {
	gitDir, common, err := commits.Locate(dir)
	if err != nil || dirWithin(dir, common) != w.dir {
		return nil, fmt.Errorf("%s needs a repository in %s, laid out like the workspace's; rootfs.Only can leave .git out", spec.WorkspaceCommits, dir)
	}
	other := &gitWork{from: w.from, dir: w.dir, Work: commits.Work{Files: w.Files}}
	if other.repository, err = commits.Open(gitDir, common); err != nil {
		return nil, err
	}
	return other, nil
}
