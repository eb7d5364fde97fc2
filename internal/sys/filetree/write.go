package filetree

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/sys/nofollow"
)

var (
	errMisplaced = errors.New("no tree has such an entry")
	errSymlink   = fmt.Errorf("a symlink is there, which a copy never follows: %w", fs.ErrExist)
	errSpecial   = fmt.Errorf("a special file is there: %w", fs.ErrExist)
	// ErrIntoItself ends a copy that has met its own destination.
	ErrIntoItself = fmt.Errorf("the destination lies inside the source: %w", syscall.EINVAL)
)

// Write makes dst on the host a copy of tree, which is hostile. It follows no symlink at or
// beneath dst, and keeps only the nine permission bits of each mode. A file appears under a
// name that is in use only once it is whole, and one that fails is removed.
func Write(ctx context.Context, dst string, tree Tree) error {
	w := &writer{ctx: ctx, dst: dst}
	err := tree(func(e *Entry) error {
		if w.count++; w.count > nofollow.MaxPaths {
			return ErrTooMany
		}
		if err := cmp.Or(ctx.Err(), CheckPath(e.Path)); err != nil {
			return err
		}
		return w.located(e.Path, w.entry(e))
	})
	if err == nil && w.count == 0 {
		return w.located(".", errMisplaced)
	}
	return cmp.Or(err, w.finish())
}

type writer struct {
	ctx   context.Context
	dst   string
	count int
	tree  *nofollow.Tree // nil unless the top is a directory
	top   fs.FileInfo
	made  []madeDir
}

// madeDir is a new directory, which stays private and writable until the end.
type madeDir struct {
	path    string
	perm    fs.FileMode
	modTime time.Time
}

// located quotes the name, which came from inside.
func (w *writer) located(name string, err error) error {
	switch e := err.(type) { //nolint:errorlint // only package os's own wrapping is replaced
	case nil:
		return nil
	case *fs.PathError:
		err = e.Err
	case *os.LinkError:
		err = e.Err
	}
	return fmt.Errorf("copy to %.400q: %w", filepath.Join(w.dst, name), err)
}

// isBeneath reports whether name can lead nowhere but beneath the top.
func isBeneath(name string) bool {
	return name != "." && name == path.Clean(name) && filepath.IsLocal(name) &&
		(runtime.GOOS != "windows" || !strings.Contains(name, `\`))
}

func (w *writer) entry(e *Entry) error {
	if w.count == 1 && e.Path == "." {
		return w.begin(e)
	}
	if w.tree == nil || !isBeneath(e.Path) {
		return errMisplaced
	}
	dir, err := w.tree.Dir(path.Dir(e.Path))
	if err != nil {
		return err
	}
	name := path.Base(e.Path)
	switch {
	case e.Mode.Type() == fs.ModeDir:
		if e.Local != nil && os.SameFile(e.Local, w.top) {
			return ErrIntoItself
		}
		return w.directory(dir.Mkdir, dir.Lstat, name, e)
	case e.Mode.Type() == fs.ModeSymlink:
		return place(dir, name, e, func(name string) error { return dir.Symlink(filepath.FromSlash(e.Target), name) })
	case !e.Mode.IsRegular():
		return errMisplaced
	case e.Target != "":
		return place(dir, name, e, func(name string) error { return w.link(e.Target, path.Join(path.Dir(e.Path), name)) })
	}
	return w.file(dir, name, e)
}

// begin makes dst itself, and its parents.
func (w *writer) begin(e *Entry) (err error) {
	parent, name := filepath.Split(strings.TrimRight(filepath.ToSlash(w.dst), "/"))
	parent += "."
	if info, err := os.Lstat(w.dst); err == nil && info.Mode().Type() == fs.ModeSymlink {
		return errSymlink
	}
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return err
	}
	if e.Mode.Type() == fs.ModeDir {
		if err := w.directory(os.Mkdir, os.Lstat, w.dst, e); err != nil {
			return err
		}
		if w.tree, err = nofollow.Open(w.dst, nofollow.Write); err != nil {
			return err
		}
		w.top, err = w.tree.Top().Stat(".")
		if err == nil && e.Local != nil && os.SameFile(e.Local, w.top) {
			return ErrIntoItself
		}
		return err
	}
	if !e.Mode.IsRegular() || e.Target != "" {
		return errMisplaced
	}
	if !strings.HasSuffix(w.dst, name) || name == "" || name == "." || name == ".." {
		return syscall.EISDIR
	}
	dir, err := os.OpenRoot(parent)
	if err != nil {
		return err
	}
	defer dir.Close()
	return w.file(dir, name, e)
}

// directory leaves the mode of one that is there already, since it is the caller's own.
func (w *writer) directory(mkdir func(string, fs.FileMode) error, lstat func(string) (fs.FileInfo, error), name string, e *Entry) error {
	errMake := mkdir(name, 0o700)
	if errMake == nil {
		w.made = append(w.made, madeDir{e.Path, e.Mode.Perm(), e.ModTime})
		return nil
	}
	switch info, err := lstat(name); {
	case err != nil:
		return errMake
	case info.Mode().Type() == fs.ModeSymlink:
		return errSymlink
	case !info.IsDir():
		return syscall.ENOTDIR
	}
	return nil
}

func (w *writer) file(dir *os.Root, name string, e *Entry) error {
	return place(dir, name, e, func(name string) error {
		f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, 0o600)
		if err != nil {
			return err
		}
		err = Fill(w.ctx, f, e.Content, nil)
		if err == nil {
			err = f.Chmod(e.Mode.Perm())
		}
		if err = cmp.Or(err, f.Close()); err == nil {
			err = dir.Chtimes(name, time.Time{}, e.ModTime)
		}
		if err != nil {
			_ = dir.Remove(name)
			return fillError{err}
		}
		return nil
	})
}

// fillError is a failure after a file was created, which place must not take for a name in use.
type fillError struct{ error }

func (e fillError) Unwrap() error { return e.error }

func (w *writer) link(earlier, name string) error {
	if !isBeneath(earlier) {
		return errMisplaced
	}
	info, err := w.tree.Top().Lstat(earlier)
	if err != nil {
		return err
	}
	if info.Mode() != info.Mode().Perm() {
		return errMisplaced
	}
	return w.tree.Top().Link(earlier, name)
}

// place has create make an entry of dir. create fails if its name is in use, and the entry is
// then made under another and renamed. So nothing is ever written through a symlink or a
// hard link that was there.
func place(dir *os.Root, name string, e *Entry, create func(name string) error) error {
	err := create(name)
	if !errors.Is(err, fs.ErrExist) || errors.As(err, new(fillError)) {
		return err
	}
	switch info, err := dir.Lstat(name); {
	case e.Masked:
		return nil // this may be the very file that the mask hides
	case err != nil:
		return err
	case info.IsDir():
		return syscall.EISDIR
	case !info.Mode().IsRegular() && info.Mode().Type() != fs.ModeSymlink:
		return errSpecial
	}
	draft := ".copying-" + strings.ToLower(rand.Text()[:12])
	if err := create(draft); err != nil {
		return err
	}
	err = dir.Rename(draft, name)
	if err != nil || e.Target != "" { // renaming a hard link over its twin leaves both
		_ = dir.Remove(draft)
	}
	return err
}

// finish gives the new directories their modes and times, each before its parent.
func (w *writer) finish() (first error) {
	if w.tree == nil {
		return nil
	}
	defer w.tree.Close()
	for _, d := range slices.Backward(w.made) {
		dir, err := w.tree.Dir(d.path)
		if err == nil {
			err = cmp.Or(dir.Chtimes(".", time.Time{}, d.modTime), dir.Chmod(".", d.perm))
		}
		first = cmp.Or(first, w.located(d.path, err))
	}
	return first
}
