package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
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
	content bool // open files
	lenient bool // pass over what the caller may not read
	visit   func(*entry) error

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

// walk visits a tree's entries with their true owners.
func (t tree) walk(ctx context.Context, content bool, visit func(*entry) error) error {
	var owners map[string]ownerIDs
	if t.owners != "" {
		var err error
		owners, err = readOwners(t.owners)
		if err != nil {
			return err
		}
	}
	plain := t.owners == ""
	return walker{content: content, lenient: plain, visit: func(e *entry) error {
		switch {
		case !plain:
			e.Uid, e.Gid = int(owners[e.Name].uid), int(owners[e.Name].gid)
		case t.m.Kind != ids.Shifted:
			e.Uid, e.Gid = inside(t.m.UIDs, e.stat.Uid, e.Uid), inside(t.m.GIDs, e.stat.Gid, e.Gid)
		}
		return visit(e)
	}}.run(ctx, t.dir, t.m)
}

func inside(rs ids.Ranges, host uint32, otherwise int) int {
	if id, ok := rs.ToInside(host); ok {
		return int(id)
	}
	return otherwise
}

// copyTree adds a whole tree as one layer.
func (b *Builder) copyTree(ctx context.Context, t tree) error {
	b.layer++
	return t.walk(ctx, true, func(e *entry) error { return b.add(ctx, &e.Header, e.content, e.cost()) })
}

// Tar writes the image's tree, with its true owners, as a tar stream. Parents
// come first, names are relative, and the root has no entry.
func (l *Lease) Tar(ctx context.Context, w io.Writer) error {
	tw := tar.NewWriter(w)
	buf := make([]byte, 128<<10)
	err := l.source.walk(ctx, true, func(e *entry) error {
		h := e.Header
		if h.Typeflag == tar.TypeDir {
			h.Name += "/"
		}
		h.ModTime = h.ModTime.Truncate(time.Second)
		if err := tw.WriteHeader(&h); err != nil || e.content == nil {
			return err
		}
		_, err := io.CopyBuffer(tw, io.LimitReader(Cancellable(ctx, e.content), h.Size), buf)
		return err
	})
	if err != nil {
		return err
	}
	return tw.Close()
}

// Key returns a string that changes whenever the tree does. It is Digest if there is
// one. For a plain directory it is computed by walking the tree.
func (l *Lease) Key(ctx context.Context) (string, error) {
	if l.Digest != "" {
		return l.Digest, nil
	}
	return l.source.fingerprint(ctx)
}

func (t tree) fingerprint(ctx context.Context) (string, error) {
	sum := sha256.New()
	err := t.walk(ctx, false, func(e *entry) error {
		_, err := fmt.Fprintln(sum, len(e.Name), e.Name, e.stat.Ino, e.stat.Mode, e.Uid, e.Gid, e.Size, e.stat.Mtim, e.stat.Ctim)
		return err
	})
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), err
}
