package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// entry is a file found by a walk. The header has the host's ids. A character device
// always means a whiteout, since real devices are skipped.
type entry struct {
	tar.Header
	stat    unix.Stat_t
	opaque  bool
	content io.Reader
}

// cost is what copying e counts against the size limit. Holes are neither read
// nor written, so they are free.
func (e *entry) cost() int64 { return min(e.Size, e.stat.Blocks*512) }

// walker reads a tree in order of names. The tree is untrusted, and may change during
// the walk.
type walker struct {
	upper   bool // report whiteouts and opaque directories
	content bool // open files, and read extended attributes
	lenient bool // pass over what the caller may not read
	visit   func(*entry) error
	stored  ids.Map // from the image's ids to those in ACLs on disk; zero if they are the same

	agent  *owner.Agent
	device uint64
	linked map[uint64]string
}

func (w walker) run(ctx context.Context, dir string, m ids.Map) error {
	w.agent, w.linked = owner.New(m), map[uint64]string{}
	defer w.agent.Close()
	fd, err := w.agent.OpenDir(unix.AT_FDCWD, dir)
	if err != nil {
		return &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	w.device = uint64(st.Dev) //nolint:unconvert // narrower on some machines
	return w.dir(ctx, fd, "", 1)
}

func (w *walker) dir(ctx context.Context, fd int, dir string, depth int) error {
	if depth > owner.MaxDepth {
		return owner.ErrTooDeep
	}
	var names []string
	err := owner.Names(fd, func(name string) error {
		names = append(names, name)
		if len(names) > DefaultEntries {
			return fmt.Errorf("directory %q is over the limit of %d entries", dir, DefaultEntries)
		}
		return nil
	})
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := w.one(ctx, fd, path.Join(dir, name), depth); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (w *walker) one(ctx context.Context, dir int, name string, depth int) error {
	base := path.Base(name)
	st, err := w.agent.Stat(dir, base)
	e := entry{}
	sub := -1
	switch kind := st.Mode & unix.S_IFMT; {
	case err != nil:
	case kind == unix.S_IFDIR:
		e.Typeflag = tar.TypeDir
		if uint64(st.Dev) != w.device { //nolint:unconvert // as above
			break // an overlay does not show what is mounted in its layers
		}
		sub, err = w.agent.OpenDir(dir, base)
		if err == nil {
			defer unix.Close(sub)
			if w.upper {
				e.opaque, err = w.agent.Opaque(sub)
			}
			if err == nil && w.content {
				err = w.xattrs(&e, sub)
			}
		} else if w.lenient && errors.Is(err, os.ErrPermission) {
			err = nil
		}
	case kind == unix.S_IFLNK:
		e.Typeflag = tar.TypeSymlink
		e.Linkname, err = w.agent.Readlink(dir, base)
		if errors.Is(err, unix.EINVAL) {
			return nil
		}
	case kind == unix.S_IFIFO:
		e.Typeflag = tar.TypeFifo
	case kind != unix.S_IFREG && w.upper:
		e.Typeflag = tar.TypeChar // a socket is not saved, so it acts as a whiteout too
	case kind != unix.S_IFREG:
		return nil
	case st.Nlink > 1 && w.linked[st.Ino] != "":
		e.Typeflag, e.Linkname = tar.TypeLink, w.linked[st.Ino]
	default:
		if w.content {
			var f *os.File
			f, st, err = w.agent.OpenFile(dir, base)
			if err != nil {
				break
			}
			defer f.Close()
			e.content = f
			if err = w.xattrs(&e, int(f.Fd())); err != nil {
				break
			}
		}
		e.Typeflag, e.Size = tar.TypeReg, st.Size
		if st.Nlink > 1 {
			w.linked[st.Ino] = name
		}
	}
	if owner.Gone(err) || w.lenient && errors.Is(err, os.ErrPermission) {
		return nil
	}
	if err == nil {
		e.stat, e.Name, e.Mode, e.Uid, e.Gid = st, name, int64(st.Mode&0o7777), int(st.Uid), int(st.Gid)
		e.ModTime = time.Unix(st.Mtim.Unix())
		err = w.visit(&e)
	}
	if err != nil {
		return fmt.Errorf("%.300q: %w", "/"+name, err)
	}
	if sub < 0 {
		return nil
	}
	return w.dir(ctx, sub, name, depth+1)
}

func (w *walker) xattrs(e *entry, fd int) error {
	xattrs, err := readXattrs(w.agent, fd, w.stored)
	e.PAXRecords = toPAX(xattrs)
	return err
}

func inside(rs ids.Ranges, host uint32, otherwise int) int {
	if id, ok := rs.ToInside(host); ok {
		return int(id)
	}
	return otherwise
}
