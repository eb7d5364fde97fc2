package image

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

const nobody = 65534

// Builder writes an image directory from tar entries.
//
// It resolves every path in its own in-memory model of the tree, so the kernel never
// follows one of the image's symlinks. Every file stays writable and owned by the caller
// until finish sets the owners and modes.
type Builder struct {
	work   string // the state directory that holds the image directory
	limits Limits
	used   totals
	root   *node
	rootFD int
	layer  int32
	m      ids.Map // set by finish

	// privateTop makes the top of the tree accessible only to the caller. It is for an
	// image in a directory that other users can enter.
	privateTop bool

	// The last directory that open returned. It is cached because archives list a
	// directory's files together.
	openPath string
	openFD   int
}

// node is a file. Hard links share one.
type node struct {
	children map[string]child
	mode     uint32 // with the type
	ownerIDs
	mtime int64 // set last for a directory, since adding entries changes it
	size  int64
}

type child struct {
	*node
	layer int32 // the last layer that wrote this name, or anything beneath it
}

func (n *node) is(kind uint32) bool { return n != nil && n.mode&unix.S_IFMT == kind }

func newDir() *node { return &node{children: map[string]child{}, mode: unix.S_IFDIR | 0o755} }

// NewBuilder starts an image in a new state directory beneath base. The caller
// must Close it.
func NewBuilder(base string, limits Limits) (*Builder, error) {
	root, err := state.At(base)
	if err != nil {
		return nil, err
	}
	b := &Builder{root: newDir(), rootFD: -1, openFD: -1}
	b.limits = Limits{cmp.Or(limits.Bytes, DefaultBytes), cmp.Or(limits.Entries, DefaultEntries)}
	b.work, err = root.New()
	if err != nil {
		return nil, err
	}
	top := filepath.Join(b.dir(), treeName)
	err = os.MkdirAll(top, 0o700)
	if err == nil {
		b.rootFD, err = unix.Open(top, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Builder) dir() string { return filepath.Join(b.work, "image") }

// Close removes whatever was not published.
func (b *Builder) Close() {
	b.forget()
	if b.rootFD >= 0 {
		unix.Close(b.rootFD)
		b.rootFD = -1
	}
	_ = state.Remove(b.work, b.m) // a later sweep tries again
}

func (b *Builder) forget() {
	if b.openFD >= 0 {
		unix.Close(b.openFD)
		b.openFD = -1
	}
}

// open returns a descriptor for a directory whose symlinks have been resolved. It is
// valid until the next call.
func (b *Builder) open(dir string) (int, error) {
	if b.openFD >= 0 && b.openPath == dir {
		return b.openFD, nil
	}
	b.forget()
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(b.rootFD, cmp.Or(dir, "."), &how)
	if err != nil {
		return -1, err
	}
	b.openPath, b.openFD = dir, fd
	return fd, nil
}

var errOutside = errors.New("it leads out of the root")

// cleanName makes an entry's name relative to the root, which is ".".
func cleanName(name string) (string, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	switch {
	case name == ".." || strings.HasPrefix(name, "../"):
		return "", errOutside
	case len(name) >= unix.PathMax:
		return "", unix.ENAMETOOLONG
	}
	return name, nil
}

// resolve follows a directory's path as a process in the sandbox would, and returns its
// node and its path without symlinks. If a directory is missing, resolve creates it if
// create is set, and otherwise returns a nil node.
func (b *Builder) resolve(dir string, create bool) (*node, string, error) {
	nodes, names := append(make([]*node, 0, 16), b.root), make([]string, 0, 16)
	for links := 0; dir != ""; {
		var name string
		name, dir, _ = strings.Cut(dir, "/")
		switch {
		case name == "" || name == ".":
			continue
		case name == ".." && len(names) == 0:
			return nil, "", errOutside
		case name == "..":
			nodes, names = nodes[:len(nodes)-1], names[:len(names)-1]
			continue
		case len(names) >= owner.MaxDepth-1:
			return nil, "", owner.ErrTooDeep
		}
		parent := nodes[len(nodes)-1]
		next := parent.children[name].node
		if next.is(unix.S_IFLNK) {
			links++
			if links > 40 {
				return nil, "", unix.ELOOP
			}
			var buf [unix.PathMax]byte
			n, err := unix.Readlinkat(b.rootFD, path.Join(path.Join(names...), name), buf[:])
			if err != nil {
				return nil, "", err
			}
			if buf[0] == '/' {
				nodes, names = nodes[:1], names[:0]
			}
			dir = string(buf[:n]) + "/" + dir
			continue
		}
		switch {
		case !create && !next.is(unix.S_IFDIR):
			return nil, "", nil
		case next == nil:
			if err := b.count(0); err != nil {
				return nil, "", err
			}
			if err := unix.Mkdirat(b.rootFD, path.Join(path.Join(names...), name), 0o700); err != nil {
				return nil, "", err
			}
			next = newDir()
		case !next.is(unix.S_IFDIR):
			return nil, "", fmt.Errorf("%q: %w", name, unix.ENOTDIR)
		}
		if create {
			b.enter(parent, name, next)
		}
		nodes, names = append(nodes, next), append(names, name)
	}
	return nodes[len(nodes)-1], strings.Join(names, "/"), nil
}

func (b *Builder) enter(parent *node, name string, n *node) {
	if c := (child{n, b.layer}); parent.children[name] != c {
		// name is a substring of the entry's whole path, which the map key would
		// otherwise keep in memory.
		parent.children[strings.Clone(name)] = c
	}
}

// find returns the node at a clean path, or nil, and its resolved directory.
func (b *Builder) find(name string) (*node, string, error) {
	parent, dir, err := b.resolve(path.Dir(name), false)
	if parent == nil {
		return nil, "", err
	}
	return parent.children[path.Base(name)].node, dir, nil
}

func (b *Builder) count(size int64) error {
	b.used.Entries++
	if b.used.Entries > b.limits.Entries {
		return fmt.Errorf("the image is over the limit of %d entries", b.limits.Entries)
	}
	if size < 0 || size > b.limits.Bytes-b.used.Bytes {
		return fmt.Errorf("the image is over the size limit of %d bytes", b.limits.Bytes)
	}
	b.used.Bytes += size
	return nil
}

// add writes one entry over whatever has its name, and counts cost bytes against
// the size limit.
func (b *Builder) add(ctx context.Context, h *tar.Header, content io.Reader, cost int64) error {
	name, err := cleanName(h.Name)
	if err == nil {
		err = b.count(cost)
	}
	if err != nil || name == "." {
		// The root's own entry is ignored, so it keeps mode 0755. An archive made from a
		// temporary directory says 0700, which would lock out other users.
		return err
	}
	parent, dir, err := b.resolve(path.Dir(name), true)
	if err != nil {
		return err
	}
	base := path.Base(name)
	n := &node{mode: uint32(h.Mode & 0o7777), ownerIDs: ownerIDs{toID(h.Uid), toID(h.Gid)}, mtime: h.ModTime.Unix()}
	old := parent.children[base].node
	var linked string
	switch {
	case h.Typeflag == tar.TypeDir && old.is(unix.S_IFDIR):
		old.mode, old.ownerIDs, old.mtime = n.mode|unix.S_IFDIR, n.ownerIDs, n.mtime
		b.enter(parent, base, old)
		return nil
	case h.Typeflag == tar.TypeLink:
		n, linked, err = b.linkTarget(h.Linkname)
		if err != nil {
			return fmt.Errorf("hard link to %q: %w", h.Linkname, err)
		}
		if n == old {
			b.enter(parent, base, n)
			return nil
		}
	}
	if err := b.unlink(parent, dir, base); err != nil {
		return err
	}
	fd, err := b.open(dir)
	if err != nil {
		return err
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		n.mode |= unix.S_IFREG
		n.size, err = writeFile(ctx, fd, base, content, h.Size)
	case tar.TypeDir:
		n.mode, n.children = n.mode|unix.S_IFDIR, map[string]child{}
		err = unix.Mkdirat(fd, base, 0o700)
	case tar.TypeSymlink:
		n.mode |= unix.S_IFLNK
		err = unix.Symlinkat(h.Linkname, fd, base)
	case tar.TypeLink:
		err = unix.Linkat(b.rootFD, linked, fd, base, 0)
	case tar.TypeFifo:
		n.mode |= unix.S_IFIFO
		err = unix.Mkfifoat(fd, base, 0o600)
	case tar.TypeChar, tar.TypeBlock:
		return nil // a sandbox has its own /dev
	default:
		return fmt.Errorf("unknown entry type %q", h.Typeflag)
	}
	if err != nil {
		return err
	}
	b.enter(parent, base, n)
	if h.Typeflag == tar.TypeLink || h.Typeflag == tar.TypeDir {
		return nil
	}
	return setTime(fd, base, h.ModTime.Unix(), h.ModTime.Nanosecond())
}

func (b *Builder) linkTarget(name string) (*node, string, error) {
	name, err := cleanName(name)
	if err != nil {
		return nil, "", err
	}
	n, dir, err := b.find(name)
	if err == nil && (n == nil || n.is(unix.S_IFDIR)) {
		err = errors.New("no earlier entry is such a file")
	}
	return n, path.Join(dir, path.Base(name)), err
}

func toID(id int) uint32 {
	if id < 0 || int64(id) >= math.MaxUint32 {
		return nobody
	}
	return uint32(id)
}

func setTime(dir int, name string, sec int64, nsec int) error {
	t := unix.NsecToTimespec(min(max(sec, 0), math.MaxInt64/1_000_000_000-1)*1e9 + int64(nsec))
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}

// rawFile writes to a bare descriptor, which avoids the cost of an os.File for each
// small file.
type rawFile int

func (fd rawFile) WriteAt(p []byte, at int64) (done int, err error) {
	for done < len(p) {
		n, err := unix.Pwrite(int(fd), p[done:], at+int64(done))
		if err != nil && !errors.Is(err, unix.EINTR) {
			return done, err
		}
		done += max(n, 0)
	}
	return done, nil
}

func writeFile(ctx context.Context, dir int, name string, content io.Reader, size int64) (int64, error) {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return 0, err
	}
	n, err := owner.CopySparse(ctx, rawFile(fd), 0, content, size)
	return n, cmp.Or(err, unix.Close(fd))
}

// unlink removes a name, if it is there, from the resolved directory dir.
func (b *Builder) unlink(parent *node, dir, name string) error {
	if _, ok := parent.children[name]; !ok {
		return nil
	}
	// Opening dir also drops the cached descriptor of anything beneath it.
	fd, err := b.open(dir)
	if err != nil {
		return err
	}
	delete(parent.children, name)
	return owner.New(ids.Map{}).RemoveAt(fd, name)
}
