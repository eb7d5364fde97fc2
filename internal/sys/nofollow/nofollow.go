// Package nofollow reaches the paths beneath a directory without following any symlink,
// on every system.
//
// An os.Root never leaves its directory, but it follows the symlinks that stay inside, and
// one of those could lead to a masked file. So a [Tree] opens one name at a time, and
// checks that what it has opened is what Lstat saw.
//
// Paths are clean, relative and use slashes. The top directory is ".".
package nofollow

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// The limits of a Walk, beside owner.MaxDepth.
const (
	MaxPaths = 5_000_000
	MaxPath  = 4095
)

var (
	errTooMany  = errors.New("there are more than 5,000,000 paths")
	errReplaced = errors.New("it keeps being replaced while it is opened")
)

// Access is the permission that a Tree needs on each directory. Where the mode denies the
// owner that, the Tree lifts the mode while it is in the directory.
type Access fs.FileMode

const (
	// AsIs changes no mode. It is for files that are not the sandbox's own.
	AsIs Access = 0
	// Read also lifts the mode of a file for as long as it takes to open it.
	Read Access = 0o500
	// Write includes Read.
	Write Access = 0o700
)

// Tree keeps the directories of the last path open, which makes visits in sorted order
// cheap. It is not safe for concurrent use.
type Tree struct {
	access Access
	levels []level // the top first
	walked int
}

type level struct {
	name   string
	root   *os.Root
	relock func() // restores a lifted mode
}

// Open opens a tree. Only dir itself may lead through symlinks.
func Open(dir string, access Access) (*Tree, error) {
	t := &Tree{access: access}
	if os.Geteuid() == 0 {
		t.access = AsIs
	}
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	relock := lift(info, fs.FileMode(t.access), func(mode fs.FileMode) error { return os.Chmod(dir, mode) })
	root, err := os.OpenRoot(dir)
	if err != nil {
		relock()
		return nil, err
	}
	t.levels = []level{{".", root, relock}}
	return t, nil
}

// lift adds bits to a file's mode, if it lacks them and the caller may.
func lift(info fs.FileInfo, bits fs.FileMode, chmod func(fs.FileMode) error) (relock func()) {
	if info.Mode()&bits == bits {
		return func() {}
	}
	if err := chmod(info.Mode() | bits); err != nil {
		return func() {}
	}
	return func() { _ = chmod(info.Mode()) }
}

// Close closes the tree, and restores every mode.
func (t *Tree) Close() { t.leave(0) }

func (t *Tree) leave(keep int) {
	for _, l := range slices.Backward(t.levels[keep:]) {
		_ = l.root.Close()
		l.relock()
	}
	t.levels = t.levels[:keep]
}

// Top returns the top directory.
func (t *Tree) Top() *os.Root { return t.levels[0].root }

// Dir returns a directory, which stays open until the next call on t.
func (t *Tree) Dir(name string) (*os.Root, error) {
	depth := 1
	for part := range strings.SplitSeq(name, "/") {
		if part == "." {
			break
		}
		if depth == len(t.levels) || t.levels[depth].name != part {
			t.leave(depth)
			if err := t.enter(part); err != nil {
				return nil, err
			}
		}
		depth++
	}
	t.leave(depth)
	return t.levels[depth-1].root, nil
}

func (t *Tree) enter(name string) error {
	parent := t.levels[len(t.levels)-1].root
	info, err := parent.Lstat(name)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return &fs.PathError{Op: "open", Path: name, Err: syscall.ENOTDIR}
	}
	relock := lift(info, fs.FileMode(t.access), func(mode fs.FileMode) error { return parent.Chmod(name, mode) })
	// With the final dot, a FIFO that has taken the directory's place cannot block the call.
	root, err := parent.OpenRoot(name + "/.")
	if err != nil {
		relock()
		return err
	}
	if now, err := root.Stat("."); err != nil || !os.SameFile(info, now) {
		_ = root.Close()
		relock()
		return &fs.PathError{Op: "open", Path: name, Err: errReplaced}
	}
	t.levels = append(t.levels, level{name, root, relock})
	return nil
}

// Gone reports whether err says that nothing is at a path, or that no directory leads there.
func Gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

// Lstat describes the file at a path.
func (t *Tree) Lstat(name string) (fs.FileInfo, error) {
	dir, err := t.Dir(path.Dir(name))
	if err != nil {
		return nil, err
	}
	return dir.Lstat(path.Base(name))
}

// Names returns the sorted names in a directory, and none if it is not there.
func (t *Tree) Names(name string) ([]string, error) {
	dir, err := t.Dir(name)
	var f *os.File
	if err == nil {
		f, err = dir.Open(".")
	}
	if Gone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	if Gone(err) {
		return nil, nil
	}
	slices.Sort(names)
	return names, err
}

// Walk visits each path beneath dir, a directory before its entries. It enters a directory
// only if visit says so.
func (t *Tree) Walk(ctx context.Context, dir string, visit func(name string, info fs.FileInfo) (enter bool, err error)) error {
	if strings.Count(dir, "/") >= owner.MaxDepth {
		return fmt.Errorf("%.300q: %w", dir, owner.ErrTooDeep)
	}
	names, err := t.Names(dir)
	if err != nil {
		return fmt.Errorf("%.300q: %w", dir, err)
	}
	for _, name := range names {
		name = path.Join(dir, name)
		enter, err := t.visit(ctx, name, visit)
		if err != nil {
			return fmt.Errorf("%.300q: %w", name, err)
		}
		if enter {
			if err := t.Walk(ctx, name, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Tree) visit(ctx context.Context, name string, visit func(string, fs.FileInfo) (bool, error)) (enter bool, err error) {
	t.walked++
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case t.walked > MaxPaths:
		return false, errTooMany
	case len(name) > MaxPath:
		return false, syscall.ENAMETOOLONG
	}
	info, err := t.Lstat(name)
	if Gone(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return visit(name, info)
}

// File is what Look found.
type File struct {
	Info   fs.FileInfo // nil if nothing is there
	Open   *os.File    // a regular file or a directory, for reading
	Target string      // of a symlink, with slashes
}

// Close closes the file, if it was opened.
func (f File) Close() {
	if f.Open != nil {
		_ = f.Open.Close()
	}
}

// Look opens what is at a path, which may be nothing. A FIFO or a device is only described.
func (t *Tree) Look(name string) (File, error) {
	for range 8 {
		dir, err := t.Dir(path.Dir(name))
		if Gone(err) {
			return File{}, nil
		} else if err != nil {
			return File{}, err
		}
		f, err := t.lookIn(dir, path.Base(name))
		if err == nil {
			return f, nil
		}
		// Whatever the error is, it may come from a file that has just taken this one's place.
		now, errNow := dir.Lstat(path.Base(name))
		if Gone(errNow) {
			return File{}, nil
		}
		if !errors.Is(err, errReplaced) && (errNow != nil || os.SameFile(now, f.Info)) {
			return File{}, err
		}
	}
	return File{}, errReplaced
}

func (t *Tree) lookIn(dir *os.Root, name string) (f File, err error) {
	if f.Info, err = dir.Lstat(name); err != nil {
		return f, err
	}
	if f.Info.Mode().Type() == fs.ModeSymlink {
		f.Target, err = dir.Readlink(name)
		f.Target = filepath.ToSlash(f.Target)
		return f, err
	}
	if !f.Info.Mode().IsRegular() && !f.Info.IsDir() {
		return f, nil
	}
	relock := lift(f.Info, fs.FileMode(t.access)&0o400, func(mode fs.FileMode) error { return dir.Chmod(name, mode) })
	open, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	relock()
	if err != nil {
		return f, err
	}
	now, err := open.Stat()
	// A new file can have the inode number of the one that it replaces.
	if err != nil || !os.SameFile(now, f.Info) || now.Mode().Type() != f.Info.Mode().Type() {
		_ = open.Close()
		return f, errReplaced
	}
	return File{Info: now, Open: open}, nil
}
