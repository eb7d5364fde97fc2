package layers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Copier writes new layers. They keep owners, modes, modification times, hard links, holes
// and extended attributes. They share no inode with their source, because a program such as
// gzip treats a file differently once it has a second link.
type Copier struct {
	Map ids.Map
	// Skip, if not nil, leaves out a path and all beneath it.
	Skip func(name string, st *unix.Stat_t) bool
	// Owner, if not nil, chooses each copy's owner.
	Owner func(st *unix.Stat_t) (uid, gid uint32)
	// InMemory says that Snapshot reads a tmpfs, where a write through a mapping leaves no
	// timestamp. It then compares every file's content.
	InMemory bool
	// Whiteouts lists, by directory, further names for Merge to hide.
	Whiteouts map[string][]string
	// Hid, if not nil, is told of each path at which Snapshot hides what an earlier one has.
	// That also hides the layers beneath, which the source does not.
	Hid func(name string)
}

// copying is one run of a Copier.
type copying struct {
	Copier
	agent  *owner.Agent
	top    *target
	linked map[fileID]string // where each file with several links was first written
}

type fileID struct{ device, inode uint64 }

// target is a directory of the new layer. It is made when it gets its first entry.
type target struct {
	parent       *target
	path         string
	fd           int  // -1 until it is made
	made         bool // and not found, so that it needs its attributes
	hasWhiteouts bool
	// attrs are set last, since the caller may have no access to an entry afterwards.
	attrs []owner.Attr
}

// errChanged ends a run without a destination, at the first thing that it would write.
var errChanged = errors.New("it has changed")

func (c Copier) run(dst string, do func(*copying) error) error {
	if dst == "" {
		r := &copying{Copier: c, agent: owner.New(c.Map), top: &target{path: ".", fd: -1}}
		defer r.agent.Close()
		return do(r)
	}
	fd, err := unix.Open(dst, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: dst, Err: err}
	}
	defer unix.Close(fd)
	r := &copying{Copier: c, agent: owner.New(c.Map), top: &target{path: ".", fd: fd}, linked: map[fileID]string{}}
	defer r.agent.Close()
	if err := do(r); err != nil {
		return err
	}
	return r.agent.Set(fd, r.top.attrs)
}

// Merge writes what the layers show together into the directory dst, so that dst can take
// their place in a stack. They are given top first. An entry that dst has already stays.
func (c Copier) Merge(ctx context.Context, dst string, layers ...string) error {
	return c.run(dst, func(r *copying) error {
		stack, err := Open(r.agent, layers...)
		if err != nil {
			return err
		}
		defer stack.Close()
		return r.mergeDir(ctx, r.top, stack.dirs[0], 0)
	})
}

func (r *copying) mergeDir(ctx context.Context, to *target, from *Dir, depth int) error {
	names, err := from.Names()
	if depth > owner.MaxDepth {
		err = owner.ErrTooDeep
	}
	if err != nil {
		return at(to.path, err)
	}
	for _, name := range r.Whiteouts[to.path] {
		if err := r.whiteout(to, name); err != nil {
			return at(path.Join(to.path, name), err)
		}
	}
	for _, name := range names {
		if err := cmp.Or(ctx.Err(), r.mergeEntry(ctx, to, from, name, depth)); err != nil {
			return err
		}
	}
	return nil
}

func (r *copying) mergeEntry(ctx context.Context, to *target, from *Dir, name string, depth int) error {
	full := path.Join(to.path, name)
	dir, st, err := from.Stat(name)
	if err != nil {
		return at(full, err)
	}
	if r.Skip != nil && r.Skip(full, &st) {
		return nil
	}
	if !isDir(&st) {
		if _, err := r.agent.Stat(to.fd, name); err == nil {
			return nil
		}
		return at(full, r.copyEntry(ctx, to, dir, name, &st))
	}
	sub, err := from.enter(name)
	if err != nil {
		return at(full, err)
	}
	defer sub.close()
	into := to.child(name)
	defer into.close()
	if err := r.open(into); owner.Gone(err) {
		return nil // dst has a file or a whiteout there
	} else if err != nil {
		return at(full, err)
	}
	if err := r.mergeDir(ctx, into, sub, depth+1); err != nil {
		return err
	}
	return at(full, r.finish(into, sub.fds[0], &st, sub.Opaque))
}

func at(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%.300q: %w", name, err)
}

func isDir(st *unix.Stat_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFDIR }

func (t *target) child(name string) *target {
	return &target{parent: t, path: path.Join(t.path, name), fd: -1}
}

func (t *target) close() {
	if t.fd >= 0 {
		unix.Close(t.fd)
	}
}

// open makes a directory and those above it, unless they exist.
func (r *copying) open(t *target) (err error) {
	if t.fd >= 0 {
		return nil
	}
	if t.parent == nil {
		return errChanged
	}
	if err := r.open(t.parent); err != nil {
		return err
	}
	name := path.Base(t.path)
	err = unix.Mkdirat(t.parent.fd, name, 0o700)
	if t.made = err == nil; !t.made && !errors.Is(err, unix.EEXIST) {
		return err
	}
	t.fd, err = r.agent.OpenDir(t.parent.fd, name)
	return err
}

// finish gives a directory that has all its entries the attributes of its open source.
func (r *copying) finish(t *target, source int, st *unix.Stat_t, opaque bool) error {
	if t.fd < 0 {
		return nil
	}
	if err := r.agent.Set(t.fd, t.attrs); err != nil || !t.made {
		return err
	}
	if opaque {
		if err := unix.Fsetxattr(t.fd, owner.OpaqueAttr, []byte("y"), 0); err != nil {
			return fmt.Errorf("mark it opaque: %w", err)
		}
		carryWritten(t.fd, source, st)
	}
	return cmp.Or(r.copyXattrs(t.fd, source), r.describe(t.parent, path.Base(t.path), st))
}

// describe sets an entry's times now, and its owner and mode when its directory is finished.
func (r *copying) describe(t *target, name string, st *unix.Stat_t) error {
	attr := owner.Attr{Name: name, UID: st.Uid, GID: st.Gid, Mode: st.Mode & 0o7777, Link: st.Mode&unix.S_IFMT == unix.S_IFLNK}
	if r.Owner != nil {
		attr.UID, attr.GID = r.Owner(st)
	}
	t.attrs = append(t.attrs, attr)
	return unix.UtimesNanoAt(t.fd, name, []unix.Timespec{st.Atim, st.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

// whiteout hides a name in the layers below. Any user may make one since Linux 5.8.
func (r *copying) whiteout(t *target, name string) error {
	if err := r.open(t); err != nil {
		return err
	}
	// An overlay lists the whiteouts of a directory that only one layer has, unless that
	// directory says that it was copied up.
	if !t.hasWhiteouts {
		t.hasWhiteouts = true
		if err := unix.Fsetxattr(t.fd, owner.OriginAttr, nil, 0); err != nil && !errors.Is(err, unix.ENOTSUP) {
			return err
		}
	}
	return unix.Mknodat(t.fd, name, unix.S_IFCHR, 0)
}

// copyEntry copies anything but a directory.
func (r *copying) copyEntry(ctx context.Context, t *target, from int, name string, st *unix.Stat_t) (err error) {
	if err := r.open(t); err != nil {
		return err
	}
	switch kind := st.Mode & unix.S_IFMT; kind {
	case unix.S_IFREG:
		id := fileID{uint64(st.Dev), st.Ino} //nolint:unconvert // narrower on some machines
		if first, ok := r.linked[id]; ok {
			// A path that is too long for one call gets a copy in place of a link.
			if err := r.agent.Link(r.top.fd, first, path.Join(t.path, name)); !errors.Is(err, unix.ENAMETOOLONG) {
				return err
			}
		}
		err = r.copyFile(ctx, t.fd, from, name)
		if st.Nlink > 1 && err == nil {
			r.linked[id] = path.Join(t.path, name)
		}
	case unix.S_IFLNK:
		var to string
		if to, err = r.agent.Readlink(from, name); err == nil {
			err = unix.Symlinkat(to, t.fd, name)
		}
	case unix.S_IFIFO, unix.S_IFSOCK:
		err = unix.Mknodat(t.fd, name, kind|0o600, 0)
	default: // commands can make no other device
		return r.copyWhiteout(t, name, st)
	}
	if err != nil {
		return err
	}
	return r.describe(t, name, st)
}

func (r *copying) copyFile(ctx context.Context, to, from int, name string) error {
	src, st, err := r.agent.OpenFile(from, name)
	if err != nil {
		return err
	}
	defer src.Close()
	fd, err := unix.Openat(to, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	dst := os.NewFile(uintptr(fd), name)
	if err = unix.IoctlFileClone(fd, int(src.Fd())); err != nil {
		_, err = owner.CopySparse(ctx, dst, 0, src, st.Size)
	}
	carryWritten(fd, int(src.Fd()), &st)
	return cmp.Or(err, r.copyXattrs(fd, int(src.Fd())), dst.Close())
}

func (r *copying) copyXattrs(to, from int) error {
	attrs, err := r.agent.Xattrs(from)
	for _, attr := range attrs {
		if err := unix.Fsetxattr(to, attr.Name, attr.Value, 0); err != nil {
			return fmt.Errorf("set the attribute %q: %w", attr.Name, err)
		}
	}
	return err
}
