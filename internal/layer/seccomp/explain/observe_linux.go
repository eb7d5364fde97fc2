package explain

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/seccomp"
)

// operand is a path among a call's arguments.
type operand struct {
	dir, path int // argument indexes; dir is cwd for calls without a descriptor
	use       use
	follow    bool // whether the call follows a symlink in the last element
}

const cwd = seccomp.NoDir

// operands returns the paths that a call takes, or nil for another call.
func operands(c seccomp.Call) []operand {
	follows := func(flags int) bool { return c.Args[flags]&unix.AT_SYMLINK_NOFOLLOW == 0 }
	switch c.Name {
	case "open":
		return opened(cwd, 0, c.Args[1])
	case "openat":
		return opened(0, 1, c.Args[2])
	case "openat2":
		var flags [8]byte // the first field of struct open_how
		_, _ = c.Read(c.Args[2], flags[:])
		return opened(0, 1, binary.NativeEndian.Uint64(flags[:]))
	case "creat":
		return opened(cwd, 0, unix.O_CREAT|unix.O_WRONLY)
	case "execve":
		return []operand{{cwd, 0, read, true}}
	case "stat", "access", "chdir":
		return []operand{{cwd, 0, look, true}}
	case "lstat", "readlink":
		return []operand{{cwd, 0, look, false}}
	case "faccessat":
		return []operand{{0, 1, look, true}}
	case "readlinkat":
		return []operand{{0, 1, look, false}}
	case "newfstatat", "faccessat2":
		return []operand{{0, 1, look, follows(3)}}
	case "statx":
		return []operand{{0, 1, look, follows(2)}}
	case "chmod", "chown", "truncate":
		return []operand{{cwd, 0, write, true}}
	case "lchown":
		return []operand{{cwd, 0, write, false}}
	case "fchmodat":
		return []operand{{0, 1, write, true}}
	case "fchmodat2", "utimensat":
		return []operand{{0, 1, write, follows(3)}}
	case "fchownat":
		return []operand{{0, 1, write, follows(4)}}
	case "mkdir", "mknod":
		return []operand{{cwd, 0, makeNew, false}}
	case "mkdirat", "mknodat":
		return []operand{{0, 1, makeNew, false}}
	case "symlink":
		return []operand{{cwd, 1, makeNew, false}}
	case "symlinkat":
		return []operand{{1, 2, makeNew, false}}
	case "link":
		return []operand{{cwd, 0, look, false}, {cwd, 1, makeNew, false}}
	case "linkat":
		return []operand{{0, 1, look, false}, {2, 3, makeNew, false}}
	case "unlink", "rmdir":
		return []operand{{cwd, 0, remove, false}}
	case "unlinkat":
		return []operand{{0, 1, remove, false}}
	case "rename":
		return []operand{{cwd, 0, remove, false}, {cwd, 1, create, false}}
	case "renameat", "renameat2":
		return []operand{{0, 1, remove, false}, {2, 3, create, false}}
	}
	return nil
}

func opened(dir, name int, flags uint64) []operand {
	o := operand{dir, name, read, flags&unix.O_NOFOLLOW == 0}
	switch {
	case flags&unix.O_PATH != 0:
		o.use = look
	case flags&unix.O_CREAT != 0:
		o.use = create
	case flags&(unix.O_ACCMODE|unix.O_TRUNC) != 0:
		o.use = write
	}
	return []operand{o}
}

// Observe examines one call. It is meant to be a seccomp.Sink's Observe.
func (e *Explainer) Observe(c seccomp.Call) {
	for _, o := range operands(c) {
		s, err := locate(c, o)
		switch {
		case !c.Waiting():
			return
		case err == nil:
			e.judge(s, o.use)
		case errors.Is(err, fs.ErrPermission):
			e.mu.Lock()
			e.unread++
			e.mu.Unlock()
			return
		}
	}
}

// locate reads an operand's path from the calling process, and resolves it within
// that process's root and working directory.
func locate(c seccomp.Call, o operand) (resolvedPath, error) {
	name, err := c.Path(o.dir, o.path)
	if err != nil {
		return resolvedPath{}, err
	}
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", c.PID), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return resolvedPath{}, err
	}
	defer unix.Close(root)
	return walk(root, name, o.follow)
}

// walk resolves name beneath root, following symlinks for as long as the path exists
// there. It appends the remaining elements as they are written.
func walk(root int, name string, follow bool) (resolvedPath, error) {
	const maxSymlinks, maxSteps = 40, 512
	s := resolvedPath{path: "/", exists: true, parent: true}
	var buf [unix.PathMax]byte
	for symlinks, steps := 0, 0; name != ""; steps++ {
		var part string
		part, name, _ = strings.Cut(strings.TrimLeft(name, "/"), "/")
		if part == "" || part == "." {
			continue
		}
		next := resolvedPath{path: path.Join(s.path, part), parent: s.exists}
		// Stop at system paths: /proc/self, for one, would resolve to the caller.
		if isSystemPath(next.path) || symlinks > maxSymlinks || steps > maxSteps || len(next.path) >= unix.PathMax {
			return resolvedPath{}, seccomp.ErrNoPath
		}
		if s.exists {
			n, err := unix.Readlinkat(root, "."+next.path, buf[:])
			if err == nil && (follow || name != "") {
				if buf[0] == '/' {
					s.path = "/"
				}
				name = string(buf[:n]) + "/" + name
				symlinks++
				continue
			}
			next.exists = !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR)
		}
		s = next
	}
	return s, nil
}
