package setid

import (
	"cmp"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
)

const (
	modeBits = 0o7777
	// openFlags are those that matter to a new file. openat ignores unknown ones, and openat2 does not.
	openFlags = unix.O_ACCMODE | unix.O_APPEND | unix.O_CREAT | unix.O_DIRECT | unix.O_EXCL | unix.O_NOATIME |
		unix.O_NOFOLLOW | unix.O_SYNC | unix.O_TMPFILE | unix.O_TRUNC

	// See xattr(7).
	maxAttributeName, maxAttributeValue = 255, 64 << 10
	capabilityAttribute                 = "security.capability"
)

// call makes the thread's call. If that returns a descriptor, it goes in result.
func (t *thread) call(result *seccomp.Opened) error {
	a := t.Args
	fd := int(int32(a[0]))
	switch t.Name {
	case "chmod":
		return t.chmod(unix.AT_FDCWD, a[0], a[1], 0)
	case "fchmodat":
		return t.chmod(fd, a[1], a[2], 0)
	case "fchmodat2":
		return t.chmod(fd, a[1], a[2], uint32(a[3]))
	case "fchmod":
		return t.onDescriptor(fd, func(f *os.File) error { return t.setMode(f, a[1]) })
	case "creat":
		return t.open(unix.AT_FDCWD, a[0], unix.O_CREAT|unix.O_WRONLY|unix.O_TRUNC, a[1], result)
	case "open":
		return t.open(unix.AT_FDCWD, a[0], a[1], a[2], result)
	case "openat":
		return t.open(fd, a[1], a[2], a[3], result)
	case "mknod":
		return t.mknod(unix.AT_FDCWD, a[0], a[1], a[2])
	case "mknodat":
		return t.mknod(fd, a[1], a[2], a[3])
	case "setxattr":
		return t.onPath(unix.AT_FDCWD, a[0], 0, t.setAttribute)
	case "lsetxattr":
		return t.onPath(unix.AT_FDCWD, a[0], unix.AT_SYMLINK_NOFOLLOW, t.setAttribute)
	case "fsetxattr":
		return t.onDescriptor(fd, t.setAttribute)
	}
	return errOnHost
}

func (t *thread) path(address uint64) (string, error) {
	return t.text(address, unix.PathMax-1, unix.ENAMETOOLONG)
}

func (t *thread) onDescriptor(fd int, do func(*os.File) error) error {
	if fd < 0 {
		return unix.EBADF
	}
	f, err := t.descriptor(fd)
	if err != nil {
		return err
	}
	return do(f)
}

func (t *thread) onPath(dir int, address uint64, atFlags uint32, do func(*os.File) error) error {
	name, err := t.path(address)
	var flags uint64
	switch {
	case err != nil:
		return err
	case atFlags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0:
		return unix.EINVAL
	case name == "" && atFlags&unix.AT_EMPTY_PATH == 0:
		return unix.ENOENT
	case atFlags&unix.AT_SYMLINK_NOFOLLOW != 0:
		flags = unix.O_NOFOLLOW
	}
	f, err := t.find(dir, name, flags)
	if err != nil {
		return err
	}
	return do(f)
}

func (t *thread) chmod(dir int, address, mode uint64, atFlags uint32) error {
	return t.onPath(dir, address, atFlags, func(f *os.File) error { return t.setMode(f, mode) })
}

func (t *thread) setMode(f *os.File, mode uint64) error {
	if !t.owns(int(f.Fd())) {
		return errOnHost
	}
	return t.change(f, unix.SYS_FCHMODAT, func(p *plan.Plan) []plan.Arg {
		return []plan.Arg{plan.CWD, sparePath(p), plan.Int(mode & modeBits)}
	})
}

// setAttribute sets any attribute anywhere, except for capabilities on the host.
func (t *thread) setAttribute(f *os.File) error {
	name, err := t.text(t.Args[1], maxAttributeName, unix.ERANGE)
	switch {
	case err != nil:
		return err
	case t.Args[3] > maxAttributeValue:
		return unix.E2BIG
	case name == capabilityAttribute && !t.owns(int(f.Fd())):
		return errOnHost
	}
	value := make([]byte, t.Args[3])
	if len(value) > 0 {
		if n, _ := t.Read(t.Args[2], value); n < len(value) {
			return unix.EFAULT
		}
	}
	return t.change(f, unix.SYS_SETXATTR, func(p *plan.Plan) []plan.Arg {
		return []plan.Arg{sparePath(p), p.String(name), p.Bytes(value), plan.Int(len(value)), plan.Int(uint32(t.Args[4]))}
	})
}

// parent opens the directory in which a call would create a file, and returns the file's name there.
func (t *thread) parent(dir int, address uint64, unnamed bool) (parent *os.File, base string, err error) {
	name, err := t.path(address)
	if err != nil || name == "" {
		return nil, "", cmp.Or(err, error(unix.ENOENT))
	}
	if base = "."; !unnamed {
		name, base = path.Split(name)
	}
	if parent, err = t.find(dir, name, unix.O_DIRECTORY); err != nil {
		return nil, "", err
	}
	if !t.owns(int(parent.Fd())) {
		return nil, "", errOnHost
	}
	return parent, cmp.Or(base, "."), nil
}

func (t *thread) mknod(dir int, address, mode, device uint64) error {
	parent, base, err := t.parent(dir, address, false)
	if err != nil {
		return err
	}
	_, err = t.run(nil, func(p *plan.Plan) {
		p.Call("take the command's umask", unix.SYS_UMASK, plan.Int(t.umask))
		p.Call(t.Name, unix.SYS_MKNODAT, p.File(parent), p.String(base), plan.Int(mode), plan.Int(device))
	})
	return err
}

func (t *thread) open(dir int, address, flags, mode uint64, result *seccomp.Opened) error {
	parent, base, err := t.parent(dir, address, flags&unix.O_CREAT == 0)
	if err != nil {
		return err
	}
	reply, err := t.run(nil, func(p *plan.Plan) {
		p.Call("take the command's umask", unix.SYS_UMASK, plan.Int(t.umask))
		// The name may exist. A symlink there must not lead off the mount that was checked, and a
		// FIFO must not block the helper.
		p.Open(t.Name, plan.A, p.File(parent), base, unix.OpenHow{
			Flags: flags&openFlags | unix.O_NONBLOCK | unix.O_NOCTTY, Mode: mode & modeBits,
			Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_MAGICLINKS,
		})
		p.Call(t.Name, unix.SYS_FCNTL, plan.A.Arg(), plan.Int(unix.F_SETFL), plan.Int(uint32(flags)))
		p.Return(plan.A)
	})
	if errnoOf(err) == unix.EXDEV {
		return errOnHost
	} else if err != nil {
		return err
	}
	result.FD, result.CloseOnExec = reply.FDs[0], flags&unix.O_CLOEXEC != 0
	return nil
}
