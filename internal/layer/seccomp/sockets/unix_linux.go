package sockets

import (
	"bytes"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/spec"
)

// nscdSocket is tried by every look-up of a user or a host in glibc, which does without it.
const nscdSocket = "/var/run/nscd/socket"

// parseUnix returns the name in a sockaddr_un. An abstract name starts with a zero byte.
func parseUnix(address []byte) (string, error) {
	if familyOf(address) != unix.AF_UNIX || len(address) > unix.SizeofSockaddrUnix {
		return "", unix.EINVAL
	}
	name := address[2:]
	if end := bytes.IndexByte(name, 0); end > 0 {
		name = name[:end]
	}
	return string(name), nil
}

func unixAddress(name string) []byte { return append(native.AppendUint16(nil, unix.AF_UNIX), name...) }

func isPath(name string) bool { return name != "" && name[0] != 0 }

// inCommand returns a path that means to any process what name means to the command.
// Programs go through /proc/self/fd to shorten a path.
func (r *request) inCommand(name string) string {
	for prefix, within := range map[string]string{"/proc/self/": "", "/proc/thread-self/": "", "/dev/fd/": "fd/"} {
		if rest, ok := strings.CutPrefix(name, prefix); ok && r.PID != 0 {
			return r.thread().Path(within + rest)
		}
	}
	return name
}

func (r *request) bindUnix(s socket, address []byte) error {
	name, err := parseUnix(address)
	if err == nil {
		err = r.b.own.add(s)
	}
	switch {
	case err != nil:
		return err
	case !isPath(name):
		return s.bind(address)
	}
	// This creates a file. A child of the helper makes the call, so that Landlock decides.
	umask, _ := strconv.ParseUint(r.thread().Status().Field("Umask"), 8, 32)
	dir, err := os.OpenFile(r.dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	p := new(plan.Plan)
	r.b.Become(p)
	if start := p.Give(dir); !path.IsAbs(name) {
		p.Call("enter the working directory", unix.SYS_FCHDIR, start)
	}
	if s, err = duplicate(s); err != nil {
		p.Discard()
		return err
	}
	address = unixAddress(r.inCommand(name))
	p.Call("set the umask", unix.SYS_UMASK, plan.Int(umask))
	p.Call("bind", unix.SYS_BIND, p.Give(os.NewFile(uintptr(s.fd), name)), p.Bytes(address), plan.Int(len(address)))
	_, err = r.b.Helper.Do(r.b.ctx, wire.RunInChild, p)
	if step, ok := errors.AsType[*client.StepError](err); ok {
		return step.Errno
	}
	return err
}

func (r *request) connectUnix(s socket, address []byte) error {
	return r.retry(s, unix.EAGAIN, func() error {
		err := r.withUnixPeer(s, address, s.connect)
		switch {
		case errors.Is(err, unix.EAGAIN) && s.blocks(): // the backlog is full
			return errNotYet
		case err == nil:
			r.b.held.release(s)
		}
		return err
	})
}

// withUnixPeer calls use with an address of the same socket, if that is the sandbox's own
// or is granted.
func (r *request) withUnixPeer(s socket, address []byte, use func([]byte) error) error {
	name, err := parseUnix(address)
	switch {
	case err != nil || name == "":
		return unix.EINVAL
	case isPath(name):
		return r.withSocketFile(s, name, use)
	}
	// Each kind of socket has abstract names of its own.
	hasName := func(f found) bool { return f.name == name && f.kind == s.kind }
	whose, err := r.b.unixOwner(s, hasName)
	switch {
	case err != nil:
		return err
	case whose == nobody:
		return unix.ECONNREFUSED
	case whose == theHost:
		r.denials.Add(spec.Denial{Kind: spec.DeniedPath, Name: "@" + name[1:], Detail: "a program outside the sandbox has that socket"})
		return unix.EACCES
	}
	if err := use(address); err != nil {
		return err
	}
	// The socket may have closed since the check, and a host's program taken its name.
	if whose, _ := r.b.unixOwner(s, hasName); whose == theHost {
		_ = unix.Shutdown(s.fd, unix.SHUT_RDWR)
		return unix.ECONNREFUSED
	}
	return nil
}

// withSocketFile opens the file once, so that the command cannot swap it after the check.
func (r *request) withSocketFile(s socket, name string, use func([]byte) error) error {
	full := r.inCommand(name)
	if !path.IsAbs(full) {
		full = r.dir + "/" + full
	}
	var fd int
	err := unprivileged(func() (err error) {
		fd, err = unix.Open(full, unix.O_PATH|unix.O_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var file unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &file); err != nil {
		return err
	}
	if file.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return unix.ECONNREFUSED
	}
	link := "/proc/self/fd/" + strconv.Itoa(fd)
	whose, err := r.b.unixOwner(s, func(f found) bool { return isFile(f.file, &file) })
	switch {
	case err != nil:
		return err
	case whose == theSandbox || r.b.isGranted(&file):
		return use(unixAddress(link))
	}
	// A socket of another network namespace is in no dump. Docker's own, mounted in a
	// container, is one. So a file that is older than the sandbox gets a denial too.
	old := file.Mtime.Sec*1e9+int64(file.Mtime.Nsec) < r.b.since.Nano()
	if (whose == theHost || old) && name != nscdSocket {
		resolved, _ := os.Readlink(link)
		r.denials.Add(spec.Denial{
			Kind: spec.DeniedPath, Name: resolved, Detail: "that socket is not the sandbox's own",
			Advice: spec.Advice{Kind: spec.AllowRead, Name: resolved},
		})
	}
	if whose == theHost {
		return unix.EACCES
	}
	return unix.ECONNREFUSED
}

func (b *Broker) isGranted(file *unix.Statx_t) bool {
	return slices.ContainsFunc(b.Granted, func(name string) bool {
		var granted unix.Stat_t
		return unix.Lstat(name, &granted) == nil && granted.Ino == file.Ino && granted.Dev == unix.Mkdev(file.Dev_major, file.Dev_minor)
	})
}

// unixOwner says whose the sockets are that match, among those that s could reach. They
// count as the sandbox's only if all of them are.
func (b *Broker) unixOwner(s socket, matches func(found) bool) (whose owner, err error) {
	states := uint32(listening)
	if s.kind == unix.SOCK_DGRAM {
		states = anyState
	}
	// A dump can skip a socket when another one closes meanwhile.
	for try := 0; try < 2 && whose == nobody; try++ {
		list, err := b.own.diag.dump(unixQuery(states))
		if err != nil {
			return nobody, err
		}
		for _, f := range list {
			switch {
			case !matches(f):
			case !b.own.has(f.cookie):
				return theHost, nil
			default:
				whose = theSandbox
			}
		}
	}
	return whose, nil
}

// isFile reports whether id is that of the file.
func isFile(id fileID, file *unix.Statx_t) bool {
	if id.device == 0 || id.inode != uint32(file.Ino) {
		return false
	}
	if id.device == unix.Mkdev(file.Dev_major, file.Dev_minor) {
		return true
	}
	// On overlayfs and btrfs, a file's device is not its superblock's.
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		mine := uint64(m.ID) == file.Mnt_id
		return !mine, mine
	})
	return len(mounts) == 1 && id.device == unix.Mkdev(uint32(mounts[0].Major), uint32(mounts[0].Minor))
}
