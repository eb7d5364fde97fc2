package view

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/lower"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

// found is a path with its symlinks resolved.
type found struct {
	path  string
	links []*Node // those on the way, in order
	info  fs.FileInfo
}

// node describes the found file at its own path.
func (f found) node(kind Kind) *Node {
	st := f.info.Sys().(*syscall.Stat_t)
	return &Node{Path: f.path, Kind: kind, Source: f.path, Mode: f.info.Mode(), UID: st.Uid, GID: st.Gid}
}

func resolve(p string) (found, error) { return resolveIn(nil, p) }

// resolveIn follows the symlinks in p as if root, which is nil for the host's, were "/". With an error, the returned
// path is still resolved as far as it exists.
func resolveIn(root *lower.Stack, p string) (found, error) { return reader{}.resolveIn(root, p) }

// reader resolves the paths of one Look. The zero value records and remembers nothing.
type reader struct {
	trail *Trail // nil, except during LookWithTrail
	// dirs has the directories found so far, by their host paths. Hundreds of paths share a few.
	dirs map[string]fs.FileInfo
	// fault is where check keeps its first error.
	fault *error
}

// check returns err, and makes the Look fail if the cause is the host's state and not the file's.
// Most steps take a file that they cannot read for one that is absent, which would leave out a mask.
func (r reader) check(err error) error {
	if r.fault != nil && *r.fault == nil && (shortage.Is(err) || errors.Is(err, unix.EIO)) {
		*r.fault = err
	}
	return err
}

func (r reader) resolveIn(root *lower.Stack, p string) (found, error) {
	const maxLinks = 40 // the kernel's
	f := found{path: "/"}
	for rest := p; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		if name == "" || name == "." {
			continue
		}
		next := path.Join(f.path, name)
		host, info, err := r.lstatIn(root, next)
		if err != nil {
			return found{path: path.Join(next, rest), links: f.links}, err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			f.path, f.info = next, info
			continue
		}
		target, err := os.Readlink(host)
		if err == nil && len(f.links) == maxLinks {
			err = &fs.PathError{Op: "resolve", Path: p, Err: unix.ELOOP}
		}
		if err != nil {
			return found{path: next, links: f.links}, err
		}
		f.links = append(f.links, &Node{Path: next, Kind: Symlink, Source: target})
		rest, f.info = target+"/"+rest, nil
		if path.IsAbs(target) {
			f.path = "/"
		}
	}
	var err error
	if f.info == nil {
		_, f.info, err = reader{}.lstatIn(root, f.path)
	}
	return f, err
}

// lstatIn describes a path that has no symlink before its last name, and says where the host has it.
func (r reader) lstatIn(root *lower.Stack, p string) (host string, info fs.FileInfo, err error) {
	if host, err = root.HostPath(p); err != nil {
		return "", nil, err
	}
	if info = r.dirs[host]; info != nil {
		return host, info, nil
	}
	r.trail.note(host, false)
	if info, err = os.Lstat(host); err == nil && info.IsDir() && r.dirs != nil {
		r.dirs[host] = info
	}
	return host, info, err
}

// absent reports whether err means that a command would find nothing to read. That
// includes a permission error, since a command has no more rights than the caller.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) ||
		errors.Is(err, unix.ELOOP) || errors.Is(err, fs.ErrPermission)
}

// openExact opens a path whose symlinks have been resolved, and fails if a symlink has
// appeared in it since. It does not block if the path is a FIFO.
func openExact(p string, flags uint64) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, p, &unix.OpenHow{
		Flags:   flags | unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOCTTY,
		Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: p, Err: err}
	}
	return os.NewFile(uintptr(fd), p), nil
}

// maxSmallFile bounds the configuration files that set-up reads.
const maxSmallFile = 4 << 20

// readSmall returns up to maxSmallFile bytes of a regular file, opened as by openExact.
// Any other kind of file reads as empty.
func readSmall(p string) ([]byte, error) {
	f, err := openExact(p, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(f, maxSmallFile))
}
