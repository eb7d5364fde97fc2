package dockerfile

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
)

// The limits of a tree, which are those of an image.
const (
	maxDepth    = 511
	maxEntries  = image.DefaultEntries
	maxSymlinks = 40 // in one path, as in Linux
)

// tree is something that files are copied from or to: the context, or an image. Its
// names are absolute and clean, and lead through no symlink. resolve makes such names,
// so the kernel never follows a symlink of the tree.
type tree interface {
	statter
	// list returns a directory's names, sorted. stat may still find one of them missing.
	list(name string) ([]string, error)
	open(name string) (io.ReadCloser, error)
}

type statter interface {
	// stat describes a file without following it. The error for a missing one is fs.ErrNotExist.
	stat(name string) (*file, error)
}

// file is a directory, regular file, symlink or FIFO. The header's Name is not set.
type file struct{ tar.Header }

func (f *file) isDir() bool { return f != nil && f.Typeflag == tar.TypeDir }

// resolve follows a path as a process would whose root is the tree: neither ".." nor a
// symlink leads out of it. If nothing is there, the file is nil and the name is where
// it would be.
func resolve(t statter, name string) (string, *file, error) {
	at := "/"
	for links, rest := 0, name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(at, part)
		if part == "" || part == "." || part == ".." {
			at = next
			continue
		}
		if strings.Count(next, "/") > maxDepth {
			return "", nil, errTooDeep
		}
		f, err := t.stat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			at = next
		case err != nil:
			return "", nil, err
		case f.Typeflag == tar.TypeSymlink:
			if links++; links > maxSymlinks {
				return "", nil, fmt.Errorf("%q: %w", name, syscall.ELOOP)
			}
			if path.IsAbs(f.Linkname) {
				at = "/"
			}
			rest = f.Linkname + "/" + rest
		case !f.isDir() && strings.Trim(rest, "/.") != "":
			return "", nil, fmt.Errorf("%q: %w", next, syscall.ENOTDIR)
		default:
			at = next
		}
	}
	f, err := t.stat(at)
	if errors.Is(err, fs.ErrNotExist) {
		return at, nil, nil
	}
	return at, f, err
}

var errTooDeep = fmt.Errorf("directories are nested over %d deep", maxDepth)

func hasWildcard(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

// glob returns the paths beneath dir that match a pattern's parts. They may lead through
// symlinks, and may not exist. With deep, "**" stands for any number of directories.
func glob(ctx context.Context, t tree, dir string, parts []string, deep bool) ([]string, error) {
	if len(parts) == 0 {
		return []string{dir}, nil
	}
	if !hasWildcard(parts[0]) {
		return glob(ctx, t, path.Join(dir, parts[0]), parts[1:], deep)
	}
	real, f, err := resolve(t, dir)
	if err != nil && !errors.Is(err, syscall.ENOTDIR) {
		return nil, err
	}
	if !f.isDir() {
		return nil, nil
	}
	names, err := t.list(real)
	if err != nil {
		return nil, err
	}
	var matches []string
	anyDepth := deep && parts[0] == "**"
	if anyDepth {
		if matches, err = glob(ctx, t, dir, parts[1:], deep); err != nil || len(parts) == 1 {
			return matches, err
		}
	}
	for _, name := range names {
		rest := parts[1:]
		matched, err := path.Match(parts[0], name)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", parts[0], err)
		}
		if anyDepth {
			f, _ := t.stat(path.Join(real, name))
			rest, matched = parts, f.isDir()
		}
		if !matched {
			continue
		}
		more, err := glob(ctx, t, path.Join(dir, name), rest, deep)
		if err != nil {
			return nil, err
		}
		if matches = append(matches, more...); len(matches) > maxEntries {
			return nil, fmt.Errorf("over %d paths match", maxEntries)
		}
	}
	return matches, ctx.Err()
}

// walk visits what lies beneath a directory, parents first and in order of names.
func walk(ctx context.Context, t tree, dir string, visit func(name string, f *file) error) error {
	if strings.Count(dir, "/") > maxDepth {
		return errTooDeep
	}
	names, err := t.list(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		name = path.Join(dir, name)
		f, err := t.stat(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = visit(name, f)
		}
		if err == nil && f.isDir() {
			err = walk(ctx, t, name, visit)
		}
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readSmall returns the start of a regular file, or nothing if there is none at name.
func readSmall(t tree, name string) ([]byte, error) {
	name, f, err := resolve(t, name)
	if err != nil || f == nil || f.Typeflag != tar.TypeReg {
		return nil, err
	}
	r, err := t.open(name)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, 16<<20))
}

// loneFile is a tree with one regular file, at every name: a here-document or a download.
type loneFile struct {
	file
	content io.ReaderAt
}

func (l *loneFile) stat(string) (*file, error)    { return new(l.file), nil }
func (l *loneFile) list(string) ([]string, error) { return nil, syscall.ENOTDIR }
func (l *loneFile) open(string) (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(l.content, 0, l.Size)), nil
}
