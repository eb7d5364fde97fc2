package toolchain

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A route is a path with its symlinks resolved.
type route struct {
	path  string
	mode  uint32 // of the file at path, or 0 if there is none
	links []link // those on the way, in order
	// hops lists the symlinks among those that stand for the file itself, and not for a
	// directory above it.
	hops []string
}

type link struct{ path, target string }

func (r *route) isDir() bool     { return r.mode&unix.S_IFMT == unix.S_IFDIR }
func (r *route) isFile() bool    { return r.mode&unix.S_IFMT == unix.S_IFREG }
func (r *route) isProgram() bool { return r.isFile() && r.mode&0o111 != 0 }

// maxLinks is the kernel's limit on the symlinks in one path.
const maxLinks = 40

// resolve follows the symlinks in an absolute path. Thousands of programs share a few
// directories, so it remembers each step.
func (f *finder) resolve(name string) *route {
	slash := strings.LastIndexByte(name, '/')
	switch {
	case name == "/":
		return &route{path: "/", mode: unix.S_IFDIR}
	case !path.IsAbs(name):
		return &route{}
	case f.routes[name] != nil:
		return f.routes[name]
	}
	r := &route{path: name}
	f.routes[name] = r // a loop of symlinks comes back to this, and finds no file
	dir, base := f.resolve(name[:max(1, slash)]), name[slash+1:]
	next := path.Join(dir.path, base)
	var st unix.Stat_t
	if !dir.isDir() || unix.Lstat(next, &st) != nil {
		*r = route{path: next, links: dir.links}
		return r
	}
	if st.Mode&unix.S_IFMT != unix.S_IFLNK {
		*r = route{path: next, mode: st.Mode, links: dir.links}
		return r
	}
	var text [unix.PathMax]byte
	n, err := unix.Readlink(next, text[:])
	if err != nil || f.depth == maxLinks {
		return r
	}
	target := string(text[:n])
	f.depth++
	end := f.resolve(relativeTo(dir.path, target))
	f.depth--
	*r = route{end.path, end.mode, slices.Concat(dir.links, []link{{next, target}}, end.links), append([]string{next}, end.hops...)}
	return r
}

// relativeTo does not clean its result, since ".." after a symlink leaves that link's target.
func relativeTo(dir, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return dir + "/" + name
}

// trusted reports whether no command could have chosen where r leads, or what is there.
func (f *finder) trusted(r *route) bool {
	return !within(r.path, f.Untrusted) && !f.planted(r)
}

func (f *finder) planted(r *route) bool {
	return slices.ContainsFunc(r.links, func(l link) bool { return within(l.path, f.Untrusted) })
}

// keepLinks records the symlinks of r, up to the first that a command could have planted.
func (f *finder) keepLinks(r *route) {
	for _, l := range r.links {
		if within(l.path, f.Untrusted) {
			return
		}
		if !within(l.path, f.System) {
			f.Links[l.path] = l.target
		}
	}
}

// read returns the start of a regular file. The next call overwrites it.
func (f *finder) read(r *route, limit int) []byte {
	fd := open(r)
	if fd < 0 {
		return nil
	}
	defer unix.Close(fd)
	return readAt(fd, f.buffer[:limit], 0)
}

// open returns -1 on failure. It does not block if a FIFO has taken the file's place.
func open(r *route) int {
	if !r.isFile() {
		return -1
	}
	fd, err := unix.Open(r.path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_NOCTTY, 0)
	if err != nil {
		return -1
	}
	return fd
}

func readAt(fd int, buffer []byte, offset uint64) []byte {
	n, _ := unix.Pread(fd, buffer, int64(offset))
	return buffer[:max(0, n)]
}
