package filetree

import (
	"context"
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

// Direction says which copy a tree is read for.
type Direction bool

const (
	// In makes a special file an error, and copies each hard link as a file of its own.
	In Direction = false
	// Out leaves special files out, and keeps hard links.
	Out Direction = true
)

// Links finds the hard links in a tree.
type Links map[[2]uint64]string

// Earlier returns the Path under which a regular file has been seen, or else notes name.
func (l Links) Earlier(name string, info fs.FileInfo) string {
	id := [2]uint64{owner.Device(info), owner.SharedInode(info)}
	earlier, seen := l[id]
	if !seen && id[1] != 0 {
		l[id] = name
	}
	return earlier
}

// Read returns the host's file or directory src. Only src itself may be reached through a
// symlink.
func Read(ctx context.Context, src string, direction Direction) Tree {
	return func(visit Visit) error {
		r := &reader{ctx: ctx, src: src, direction: direction, visit: visit, links: Links{}}
		info, err := os.Stat(src)
		if err != nil {
			return err
		}
		if !info.IsDir() {
			return r.file(os.OpenFile, src, ".", info.Mode())
		}
		return r.directory(os.OpenRoot, src, ".")
	}
}

type reader struct {
	ctx       context.Context
	src       string
	direction Direction
	visit     Visit
	links     Links
}

// located gives an error the whole path in place of the last name.
func (r *reader) located(name string, err error) error {
	if e, ok := err.(*fs.PathError); ok { //nolint:errorlint // package os returns it as it is
		e.Path = filepath.Join(r.src, name)
	}
	return err
}

// directory visits what open finds at base as name, and then its entries.
func (r *reader) directory(open func(string) (*os.Root, error), base, name string) error {
	// If the directory has been replaced by a FIFO since it was listed, opening it would
	// block. With "/." appended, the open fails with ENOTDIR instead.
	root, err := open(base + "/.")
	if err != nil {
		return r.located(name, err)
	}
	defer root.Close()
	info, entries, err := list(root)
	if err != nil {
		return r.located(name, err)
	}
	if err := r.visit(Describe(name, info)); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := r.entry(root, entry, path.Join(name, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func list(root *os.Root) (fs.FileInfo, []fs.DirEntry, error) {
	dir, err := root.Open(".")
	if err != nil {
		return nil, nil, err
	}
	defer dir.Close()
	info, err := dir.Stat()
	if err != nil {
		return nil, nil, err
	}
	entries, err := dir.ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return info, entries, err
}

func (r *reader) entry(root *os.Root, entry fs.DirEntry, name string) error {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	if err := CheckPath(name); err != nil {
		return err
	}
	switch entry.Type() {
	case fs.ModeDir:
		return r.directory(root.OpenRoot, entry.Name(), name)
	case fs.ModeSymlink:
		target, err := root.Readlink(entry.Name())
		if err != nil {
			return r.located(name, err)
		}
		return r.visit(&Entry{Path: name, Mode: fs.ModeSymlink, Target: filepath.ToSlash(target)})
	}
	return r.file(root.OpenFile, entry.Name(), name, entry.Type())
}

// file visits one regular file. listed is the file's mode as it was before opening. It is
// checked first, because merely opening a device can have side effects.
func (r *reader) file(open func(string, int, fs.FileMode) (*os.File, error), base, name string, listed fs.FileMode) error {
	if !listed.IsRegular() {
		return r.special(name)
	}
	// The name may have been replaced by a FIFO since, and a plain open would wait for a writer.
	f, err := open(base, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return r.located(name, err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return r.special(name)
	}
	// Some kernel files, such as /proc/kmsg, look regular and yet block a read.
	// Closing the file interrupts it.
	defer context.AfterFunc(r.ctx, func() { _ = f.Close() })()
	e := Describe(name, info)
	if r.direction == Out {
		e.Target = r.links.Earlier(name, info)
	}
	if e.Target == "" {
		if err := e.SetContent(f, info); err != nil {
			return err
		}
	}
	return r.visit(e)
}

func (r *reader) special(name string) error {
	if r.direction == Out && name != "." {
		return nil
	}
	return fmt.Errorf("copy %s: not a regular file, directory or symlink: %w", filepath.Join(r.src, name), syscall.EINVAL)
}
