package changes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// plainTree is a hostTree that uses only what every system has.
type plainTree struct {
	*nofollow.Tree
	dir   string              // absolute, with symlinks resolved
	names map[string][]string // by directory, as they were first listed
}

func openPlain(dir string) (*plainTree, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	t, err := nofollow.Open(dir, nofollow.AsIs)
	if err != nil {
		return nil, err
	}
	return &plainTree{t, dir, map[string][]string{}}, nil
}

// id stands on the path as well as the inode number, since Windows tells none.
func (t *plainTree) id() (fileID, error) {
	info, err := t.Lstat(".")
	if err != nil {
		return fileID{}, err
	}
	h := fnv.New64a()
	h.Write([]byte(t.dir))
	return fileID{h.Sum64(), baseline.StampOf(info).Inode}, nil
}

// has reports whether a path exists in this very spelling. macOS and Windows usually ignore
// case, so that after a rename from "a" to "A" the addition would seem done, and only the
// deletion would be applied.
func (t *plainTree) has(name string) bool {
	if name == "." {
		return true
	}
	dir := path.Dir(name)
	names, listed := t.names[dir]
	if !listed && t.has(dir) {
		names, _ = t.Names(dir) // look reports a directory that cannot be read
	}
	t.names[dir] = names
	_, found := slices.BinarySearch(names, path.Base(name))
	return found
}

func (t *plainTree) list(name string) ([]string, error) {
	if !t.has(name) {
		return nil, nil
	}
	return t.Names(name)
}

func (t *plainTree) isDir(name string) bool {
	_, err := t.Dir(name)
	return err == nil && t.has(name)
}

// isMount leaves a mount point for the rename to refuse.
func (*plainTree) isMount(string) bool { return false }

func (t *plainTree) readFile(name string, limit int64) []byte {
	f, err := t.Look(name)
	if err != nil {
		return nil
	}
	defer f.Close()
	if f.Open == nil || f.Info.IsDir() || f.Info.Size() > limit {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(f.Open, limit))
	return data
}

func (t *plainTree) look(ctx context.Context, name string, into sink) (snapshot, error) {
	if _, err := t.Lstat(name); err == nil && !t.has(name) {
		return snapshot{}, nil
	}
	return lookPlain(ctx, func() (nofollow.File, error) { return t.Look(name) }, into)
}

func (t *plainTree) create(name, content string) error {
	dir, err := t.Dir(path.Dir(name))
	if err != nil {
		return err
	}
	f, err := dir.OpenFile(path.Base(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	if err = cmp.Or(err, f.Close()); err != nil {
		t.remove(name)
	}
	return err
}

func (t *plainTree) remove(name string) {
	if dir, err := t.Dir(path.Dir(name)); err == nil {
		_ = dir.Remove(path.Base(name))
	}
}

// lookPlain reads what open finds. A file that shrinks is read again.
func lookPlain(ctx context.Context, open func() (nofollow.File, error), into sink) (snapshot, error) {
	for range 8 {
		f, err := open()
		if err != nil || f.Info == nil {
			return snapshot{}, err
		}
		s := snapshot{info: f.Info}
		switch s.mode = baseline.ModeOf(f.Info.Mode()); {
		case s.isLink():
			s.version, err = into(ctx, s.mode, strings.NewReader(f.Target), int64(len(f.Target)))
		case s.isFile():
			s.beingWritten = owner.OpenForWriting(f.Open)
			s.version, err = into(ctx, s.mode, f.Open, f.Info.Size())
		}
		f.Close()
		if !errors.Is(err, io.ErrUnexpectedEOF) {
			return s, err
		}
	}
	return snapshot{}, errors.New("it keeps changing while it is read")
}

// createIn creates a version in dir, accessible only to its owner. It returns the open file
// if that is a regular one.
func (s *spool) createIn(ctx context.Context, dir *os.Root, name string, v version) (*os.File, error) {
	switch {
	case v.isDir():
		return nil, dir.Mkdir(name, 0o700)
	case v.isLink():
		target, err := s.read(v)
		if err != nil {
			return nil, err
		}
		return nil, dir.Symlink(filepath.FromSlash(string(target)), name)
	}
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, os.FileMode(0o600|v.mode&0o100))
	if err != nil {
		return nil, err
	}
	if err := s.writeTo(ctx, f, v); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// extractPlain writes files beneath an empty directory. No file has a symlink above it.
func extractPlain(ctx context.Context, dir string, files []looseFile) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, file := range files {
		var f *os.File
		err := root.MkdirAll(path.Dir(file.path), 0o700)
		if file.isDir() {
			err = cmp.Or(err, root.MkdirAll(file.path, 0o700))
		} else if err == nil {
			f, err = file.from.createIn(ctx, root, file.path, file.version)
		}
		if f != nil {
			err = f.Close()
		}
		if err != nil {
			return fmt.Errorf("%q: %w", file.path, err)
		}
	}
	return nil
}
