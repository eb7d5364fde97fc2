package image

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Open returns the image's tree, which the caller must close. That of the zero Image is empty.
func (im Image) Open(ctx context.Context) (*Tree, error) {
	if im.path == "" {
		return newTree(), nil
	}
	o, err := im.hold(ctx)
	if err != nil {
		return nil, im.wrap(err)
	}
	t, err := o.tree(ctx)
	if err != nil {
		o.release()
		return nil, im.wrap(err)
	}
	t.release = o.release
	return t, nil
}

// Resolve follows every symlink in a path, and returns an absolute one. The end of the path
// may be missing.
func (t *Tree) Resolve(name string) (string, error) {
	_, real, err := t.follow(name)
	if err != nil {
		return "", &fs.PathError{Op: "resolve", Path: name, Err: err}
	}
	return "/" + real, nil
}

// entry is find for any path that must exist.
func (t *Tree) entry(name string) (child, string, error) {
	clean := path.Clean("/" + name)
	if clean == "/" {
		return child{node: t.root}, ".", nil
	}
	c, real, err := t.find(clean)
	if c.node == nil {
		return c, "", &fs.PathError{Op: "find", Path: name, Err: cmp.Or[error](err, unix.ENOENT)}
	}
	return c, real, nil
}

// followed is entry, with a symlink at the end followed too.
func (t *Tree) followed(name string) (child, string, error) {
	real, err := t.Resolve(name)
	if err != nil {
		return child{}, "", err
	}
	return t.entry(real)
}

// Lstat describes a file, with the image's own ids. The header's name is relative to the root.
func (t *Tree) Lstat(name string) (*tar.Header, error) {
	c, real, err := t.entry(name)
	if err != nil {
		return nil, err
	}
	return c.header(real), nil
}

// ReadDir returns the sorted names in a directory.
func (t *Tree) ReadDir(name string) ([]string, error) {
	c, _, err := t.followed(name)
	if err != nil {
		return nil, err
	}
	if !c.is(unix.S_IFDIR) {
		return nil, notDir(name)
	}
	return slices.Sorted(maps.Keys(c.children)), nil
}

// OpenFile opens a regular file for reading.
func (t *Tree) OpenFile(name string) (*os.File, error) {
	c, real, err := t.followed(name)
	if err != nil {
		return nil, err
	}
	if !c.is(unix.S_IFREG) {
		return nil, &fs.PathError{Op: "open", Path: name, Err: owner.ErrNotRegular}
	}
	return t.content(c, real)
}

func (a *attrs) header(name string) *tar.Header {
	h := &tar.Header{
		Name: name, Mode: int64(a.mode & 0o7777), Uid: int(a.uid), Gid: int(a.gid), ModTime: time.Unix(0, a.mtime),
		Linkname: a.target, PAXRecords: toPAX(a.xattrs),
	}
	switch a.kind() {
	case unix.S_IFDIR:
		h.Typeflag = tar.TypeDir
	case unix.S_IFLNK:
		h.Typeflag = tar.TypeSymlink
	case unix.S_IFIFO:
		h.Typeflag = tar.TypeFifo
	default:
		h.Typeflag, h.Size = tar.TypeReg, a.size
	}
	return h
}

// Walk visits a path, unless it is the root, and all beneath it, in order of names with parents
// first. A later name of a file is a hard link to the first. content is nil except for a regular
// file. visit may return fs.SkipDir for a directory.
func (t *Tree) Walk(ctx context.Context, name string, visit func(h *tar.Header, content io.Reader) error) error {
	c, real, err := t.entry(name)
	if err != nil {
		return err
	}
	first := map[*node]string{}
	one := func(c child, name string) error {
		h := c.header(name)
		switch {
		case !c.is(unix.S_IFREG):
			return visit(h, nil)
		case first[c.node] != "":
			h.Typeflag, h.Linkname, h.Size = tar.TypeLink, first[c.node], 0
			return visit(h, nil)
		}
		f, err := t.content(c, name)
		if err != nil {
			return fmt.Errorf("%.300q: %w", "/"+name, err)
		}
		defer f.Close()
		first[c.node] = name
		return visit(h, f)
	}
	var walk func(c child, name string) error
	walk = func(c child, name string) error {
		err := ctx.Err()
		if err == nil && name != "." {
			err = one(c, name)
		}
		if errors.Is(err, fs.SkipDir) {
			return nil
		} else if err != nil {
			return err
		}
		for _, base := range slices.Sorted(maps.Keys(c.children)) {
			if err := walk(c.children[base], path.Join(name, base)); err != nil {
				return err
			}
		}
		return nil
	}
	return walk(c, real)
}

// accounts returns the passwd and group files, empty where missing.
func (t *Tree) accounts() (passwd, group string, err error) {
	return eachAccountFile(func(name string) (*os.File, error) { return t.OpenFile(name) })
}

func (t *Tree) writeTar(ctx context.Context, w io.Writer) error {
	tw := tar.NewWriter(w)
	buf := make([]byte, 128<<10)
	err := t.Walk(ctx, "/", func(h *tar.Header, content io.Reader) error {
		if h.Typeflag == tar.TypeDir {
			h.Name += "/"
		}
		h.ModTime = h.ModTime.Truncate(time.Second)
		if err := tw.WriteHeader(h); err != nil || content == nil {
			return err
		}
		_, err := io.CopyBuffer(tw, io.LimitReader(Cancellable(ctx, content), h.Size), buf)
		return err
	})
	if err != nil {
		return err
	}
	return tw.Close()
}

// Tar writes the image's tree, with its true owners, as a tar stream. Parents
// come first, names are relative, and the root has no entry.
func (l *Lease) Tar(ctx context.Context, w io.Writer) error {
	t, err := l.image.tree(ctx)
	if err != nil {
		return err
	}
	defer t.Close()
	return t.writeTar(ctx, w)
}
