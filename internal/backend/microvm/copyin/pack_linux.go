package copyin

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

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// identity identifies a file, whichever of its hard links names it.
type identity struct{ device, inode uint64 }

func identify(st *unix.Stat_t) identity { return identity{uint64(st.Dev), st.Ino} } //nolint:unconvert // narrower on some architectures

type packer struct {
	Plan
	ctx     context.Context
	out     *tar.Writer
	granted map[string]bool
	above   map[string]bool // directories that lead to a grant
	hidden  map[string]bool
	// secret holds the hidden files, so that a hard link to one is hidden too.
	secret    map[identity]bool
	replaced  map[identity][]byte
	hardLinks map[identity]string // the first name under which each file was written
	size      int64
	buffer    []byte
}

// Pack writes the archive. It follows no symlink, since an earlier command may have
// planted one. Sockets, pipes and devices are left out.
func Pack(ctx context.Context, w io.Writer, plan Plan) error {
	p := &packer{
		Plan: plan, ctx: ctx, out: tar.NewWriter(w),
		granted: map[string]bool{}, above: map[string]bool{}, hidden: map[string]bool{},
		secret: map[identity]bool{}, replaced: map[identity][]byte{}, hardLinks: map[identity]string{},
	}
	for _, grant := range plan.Grants {
		p.granted[grant] = true
		for dir := grant; dir != "/"; {
			dir = path.Dir(dir)
			p.above[dir] = true
		}
	}
	var st unix.Stat_t
	for _, name := range plan.Hidden {
		p.hidden[name] = true
		if err := unix.Lstat(name, &st); err == nil {
			p.secret[identify(&st)] = true
		}
	}
	for name, content := range plan.Replaced {
		if err := unix.Lstat(name, &st); err == nil {
			p.replaced[identify(&st)] = content
		}
	}
	for _, grant := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(plan.Grants, plan.Links)))) {
		if p.nested(grant) {
			continue
		}
		if err := p.add(unix.AT_FDCWD, grant, grant, true, 0); err != nil {
			return err
		}
	}
	if plan.Tracking != nil {
		for _, name := range plan.Tracking.removed() {
			if err := p.out.WriteHeader(&tar.Header{Name: name[1:], Typeflag: typeRemoval, Format: tar.FormatPAX}); err != nil {
				return err
			}
		}
	}
	for name, content := range plan.Generated {
		h := &tar.Header{Name: name[1:], Mode: 0o644, Uid: os.Geteuid(), Gid: os.Getegid(), ModTime: time.Now()}
		if err := p.addContent(h, content); err != nil {
			return err
		}
	}
	return p.out.Close()
}

func (p *packer) addContent(h *tar.Header, content []byte) error {
	h.Typeflag, h.Size = tar.TypeReg, int64(len(content))
	if err := p.out.WriteHeader(h); err != nil {
		return err
	}
	_, err := p.out.Write(content)
	return err
}

// has notes a file that the guest is to have, and reports whether it has it already.
func (p *packer) has(name string, st *unix.Stat_t, masked bool) bool {
	t := p.Tracking
	return t != nil && pathname.Within(name, t.Top) &&
		t.note(name, Stamp{Inode: st.Ino, Changed: st.Ctim.Nano(), Dir: st.Mode&unix.S_IFMT == unix.S_IFDIR, Masked: masked})
}

// nested reports whether grant lies beneath another grant, and so is copied with
// that one.
func (p *packer) nested(grant string) bool {
	for dir := grant; dir != "/"; {
		dir = path.Dir(dir)
		if p.granted[dir] {
			return true
		}
	}
	return false
}

// add copies the entry base of the directory dir. name is its whole path, and
// visible says whether its parent is granted and not hidden.
func (p *packer) add(dir int, base, name string, visible bool, depth int) error {
	if err := p.ctx.Err(); err != nil {
		return err
	}
	// Everything below uses this descriptor, so a rename cannot swap the file after
	// it has been checked.
	fd, err := unix.Openat2(dir, base, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ENOENT) && depth > 0 {
		return nil // removed since the listing
	} else if err != nil {
		return &fs.PathError{Op: "copy", Path: name, Err: err}
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return &fs.PathError{Op: "copy", Path: name, Err: err}
	}
	masked := visible && !p.granted[name] && (p.hidden[name] || p.secret[identify(&st)])
	visible = p.granted[name] || visible && !masked
	h := &tar.Header{
		Name: name[1:], Mode: int64(st.Mode & 0o1777), Uid: int(st.Uid), Gid: int(st.Gid),
		ModTime: time.Unix(st.Mtim.Unix()), Format: tar.FormatPAX,
	}
	switch kind := st.Mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR && (visible || p.above[name]):
		return p.addDir(fd, h, visible, p.has(name, &st, !visible), depth)
	case masked:
		if p.has(name, &st, true) {
			return nil
		}
		h.Typeflag = tar.TypeReg
		if kind == unix.S_IFDIR {
			h.Typeflag = tar.TypeDir
		}
		err = p.out.WriteHeader(h)
	case !visible:
	case kind == unix.S_IFREG:
		err = p.addFile(fd, h, &st)
	case kind == unix.S_IFLNK:
		if p.has(name, &st, false) {
			return nil
		}
		target := make([]byte, unix.PathMax)
		var n int
		n, err = unix.Readlinkat(fd, "", target)
		if err == nil {
			h.Typeflag, h.Linkname = tar.TypeSymlink, string(target[:n])
			err = p.out.WriteHeader(h)
		}
	case p.granted[name]:
		err = errors.New("a socket, pipe or device cannot be copied into a microVM")
	}
	if err != nil {
		return &fs.PathError{Op: "copy", Path: name, Err: err}
	}
	return nil
}

// reopen opens for reading the file that the O_PATH descriptor fd refers to.
func reopen(fd int) (*os.File, error) { return os.Open(fmt.Sprintf("/proc/self/fd/%d", fd)) }

func (p *packer) addDir(fd int, h *tar.Header, visible, sent bool, depth int) error {
	name := "/" + h.Name
	if depth == maxDepth {
		return fmt.Errorf("copy %.200s…: directories are nested more than %d deep", name, maxDepth)
	}
	var entries []string
	f, err := reopen(fd)
	if err == nil {
		entries, err = f.Readdirnames(0)
		f.Close()
	}
	h.Typeflag = tar.TypeDir
	if err == nil && !sent {
		err = p.out.WriteHeader(h)
	}
	if err != nil {
		return &fs.PathError{Op: "copy", Path: name, Err: err}
	}
	slices.Sort(entries)
	for _, base := range entries {
		if err := p.add(fd, base, path.Join(name, base), visible, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) addFile(fd int, h *tar.Header, st *unix.Stat_t) error {
	id := identify(st)
	first, linked := p.hardLinks[id]
	if !linked && st.Nlink > 1 {
		p.hardLinks[id] = h.Name
	}
	content, replaced := p.replaced[id]
	switch {
	case p.has("/"+h.Name, st, replaced):
		return nil
	case linked:
		h.Typeflag, h.Linkname = tar.TypeLink, first
		return p.out.WriteHeader(h)
	case replaced:
		return p.addContent(h, content)
	}
	h.Typeflag, h.Size = tar.TypeReg, st.Size
	p.size += h.Size
	if p.size > p.Limit {
		return fmt.Errorf("the grants of a microVM may hold %d MiB in all; hide or leave out what is not needed: %w", p.Limit>>20, unix.EFBIG)
	}
	f, err := reopen(fd)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := p.out.WriteHeader(h); err != nil {
		return err
	}
	if p.buffer == nil {
		p.buffer = make([]byte, 128<<10)
	}
	n, err := io.CopyBuffer(p.out, io.LimitReader(f, h.Size), p.buffer)
	if err == nil && n < h.Size {
		err = errors.New("it shrank while it was copied")
	}
	return err
}
