package image

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

const nobody = 65534

// maxNotes bounds the symlink targets and extended attributes that a builder holds in memory.
const maxNotes = 256 << 20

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

// makeDirs resolves a directory's path, and gives the current layer that directory and all above
// it. It returns the node, and the path without symlinks.
func (b *Builder) makeDirs(dir string) (*node, string, error) {
	_, real, err := b.follow(dir)
	if err != nil || real == "" {
		return b.root, "", err
	}
	if strings.Count(real, "/") >= owner.MaxDepth-1 {
		return nil, "", owner.ErrTooDeep
	}
	n, end := b.root, -1
	for name := range strings.SplitSeq(real, "/") {
		end += 1 + len(name)
		c := n.children[name]
		switch {
		case c.node == nil:
			if err := b.count(0); err != nil {
				return nil, "", err
			}
			c.node = b.newChild(n, name, plainDir)
		case !c.is(unix.S_IFDIR):
			return nil, "", notDir(name)
		}
		if c.layer != b.layer {
			if err := unix.Mkdirat(b.rootFD, real[:end], 0o700); err != nil {
				return nil, "", err
			}
			b.enter(n, name, c.node)
		}
		n = c.node
	}
	return n, real, nil
}

// newChild returns a node for a name that parent lacks. An overlay would merge a directory with
// the one that it replaces, so that one's entries are hidden in it. An opaque directory would
// need extended attributes, and would hide the mount points beneath the image too.
func (b *Builder) newChild(parent *node, name string, a attrs) *node {
	n, old := newNode(a, b.layer), parent.hidden[name]
	if n.is(unix.S_IFDIR) && old.is(unix.S_IFDIR) {
		n.hidden = map[string]*node{}
		for name, c := range old.children {
			if b.inherited(c) {
				n.hidden[name] = c.node
			}
		}
		for name, below := range old.hidden {
			n.hidden[name] = below
		}
	}
	return n
}

// inherited reports whether an earlier layer has the entry too.
func (b *Builder) inherited(c child) bool {
	return c.layer != b.layer || c.is(unix.S_IFDIR) && c.born != b.layer
}

func (b *Builder) enter(parent *node, name string, n *node) {
	if c := (child{n, b.layer}); parent.children[name] != c {
		// name is a substring of the entry's whole path, which the map key would
		// otherwise keep in memory.
		parent.children[strings.Clone(name)] = c
	}
}

func (b *Builder) count(size int64) error { return b.spend(totals{size, 1}) }

func (b *Builder) spend(cost totals) error {
	if cost.Entries > b.limits.Entries-b.used.Entries {
		return fmt.Errorf("the image is over the limit of %d entries", b.limits.Entries)
	}
	if cost.Bytes < 0 || cost.Bytes > b.limits.Bytes-b.used.Bytes {
		return fmt.Errorf("the image is over the size limit of %d bytes", b.limits.Bytes)
	}
	b.used = totals{b.used.Bytes + cost.Bytes, b.used.Entries + cost.Entries}
	return nil
}

func entryError(name string, err error) error {
	if err != nil {
		return fmt.Errorf("entry %.300q: %w", name, err)
	}
	return nil
}

// attrsOf returns what an entry says of its file, but for the size.
func attrsOf(h *tar.Header) attrs {
	a := attrs{mode: uint32(h.Mode & 0o7777), ownerIDs: ownerIDs{toID(h.Uid), toID(h.Gid)}, mtime: nanoseconds(h.ModTime)}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		a.mode, a.xattrs = a.mode|unix.S_IFREG, xattrsOf(h)
	case tar.TypeDir:
		a.mode, a.xattrs = a.mode|unix.S_IFDIR, xattrsOf(h)
	case tar.TypeSymlink:
		a.mode, a.target = 0o777|unix.S_IFLNK, h.Linkname
	case tar.TypeFifo:
		a.mode |= unix.S_IFIFO
	}
	return a
}

func (b *Builder) countNotes(a *attrs) error {
	const overhead = 64 // of one attribute in memory
	b.notes += len(a.target)
	for _, x := range a.xattrs {
		b.notes += overhead + len(x.Name) + len(x.Value)
	}
	if b.notes > maxNotes {
		return fmt.Errorf("the image is over the limit of %d MiB of symlinks and extended attributes", maxNotes>>20)
	}
	return nil
}

// add writes one entry over whatever has its name, and counts cost bytes against
// the size limit.
func (b *Builder) add(ctx context.Context, h *tar.Header, content io.Reader, cost int64) error {
	name, err := cleanName(h.Name)
	a := attrsOf(h)
	if err == nil {
		err = cmp.Or(b.count(cost), b.countNotes(&a))
	}
	if err != nil || name == "." {
		// The root's own entry is ignored, so it keeps mode 0755. An archive made from a
		// temporary directory says 0700, which would lock out other users.
		return err
	}
	parent, dir, err := b.makeDirs(path.Dir(name))
	if err != nil {
		return err
	}
	base := path.Base(name)
	switch old := parent.children[base]; {
	case h.Typeflag == tar.TypeDir && old.is(unix.S_IFDIR):
		old.attrs = a
		b.noteTextACLs(h, old.node)
		if old.layer == b.layer {
			return nil
		}
		_, _, err = b.makeDirs(path.Join(dir, base))
		return err
	case h.Typeflag == tar.TypeLink:
		if err := b.addLink(ctx, parent, dir, base, h.Linkname); err != nil {
			return fmt.Errorf("hard link to %q: %w", h.Linkname, err)
		}
		return nil
	}
	if err := b.unlink(parent, dir, base); err != nil {
		return err
	}
	switch {
	case h.Typeflag == tar.TypeChar || h.Typeflag == tar.TypeBlock:
		return nil // a sandbox has its own /dev
	case a.kind() == 0:
		return fmt.Errorf("unknown entry type %q", h.Typeflag)
	}
	fd, err := b.open(dir)
	if err == nil {
		a.size, err = create(ctx, fd, base, &a, content, h.Size)
	}
	if err == nil {
		n := b.newChild(parent, base, a)
		b.enter(parent, base, n)
		b.noteTextACLs(h, n)
	}
	return err
}

// create makes a file of any type, and returns its size if it is a regular one.
func create(ctx context.Context, dir int, name string, a *attrs, content io.Reader, size int64) (written int64, err error) {
	switch a.kind() {
	case unix.S_IFDIR:
		return 0, unix.Mkdirat(dir, name, 0o700) // its time is set last, since adding entries changes it
	case unix.S_IFREG:
		written, err = writeFile(ctx, dir, name, content, size)
	case unix.S_IFLNK:
		err = unix.Symlinkat(a.target, dir, name)
	default:
		err = unix.Mkfifoat(dir, name, 0o600)
	}
	if err != nil {
		return 0, err
	}
	return written, setTime(dir, name, a.mtime)
}

func (b *Builder) addLink(ctx context.Context, parent *node, dir, base, target string) error {
	target, err := cleanName(target)
	if err != nil {
		return err
	}
	c, target, err := b.find(target)
	switch {
	case err != nil:
		return err
	case c.node == nil || c.is(unix.S_IFDIR):
		return errors.New("no earlier entry is such a file")
	case c.layer != b.layer:
		if target, err = b.copyUp(ctx, c, target); err != nil {
			return err
		}
	case parent.children[base] == c:
		return nil
	}
	return b.link(parent, dir, base, c.node, target)
}

// link gives n, which is at the path from in the current layer, another name.
func (b *Builder) link(parent *node, dir, base string, n *node, from string) error {
	if err := b.unlink(parent, dir, base); err != nil {
		return err
	}
	fd, err := b.open(dir)
	if err == nil {
		err = unix.Linkat(b.rootFD, from, fd, base, 0)
	}
	if err == nil {
		b.enter(parent, base, n)
	}
	return err
}

func toID(id int) uint32 {
	if id < 0 || int64(id) >= math.MaxUint32 {
		return nobody
	}
	return uint32(id)
}

func nanoseconds(t time.Time) int64 {
	return min(max(t.Unix(), 0), math.MaxInt64/1_000_000_000-1)*1e9 + int64(t.Nanosecond())
}

func setTime(dir int, name string, nanoseconds int64) error {
	t := unix.NsecToTimespec(nanoseconds)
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
	c, ok := parent.children[name]
	if !ok {
		return nil
	}
	delete(parent.children, name)
	if b.inherited(c) {
		if parent.hidden == nil {
			parent.hidden = map[string]*node{}
		}
		parent.hidden[strings.Clone(name)], b.hiding[dir] = c.node, true
	}
	if c.layer != b.layer {
		return nil
	}
	// Opening dir also drops the cached descriptor of anything beneath it.
	fd, err := b.open(dir)
	if err != nil {
		return err
	}
	return owner.New(ids.Map{}).RemoveAt(fd, name)
}
