package setid

import (
	"bytes"
	"context"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/proc"
)

// thread is a command's thread that waits in a call. Only a thread itself can change its ids and
// capabilities, so they stay as they are.
type thread struct {
	seccomp.Call
	*Assistant
	uid, gid uint32 // for files, as seen inside
	groups   []uint32
	caps     uint64
	umask    uint64
	opened   []*os.File
}

func (t *thread) identify() error {
	process := proc.Process(t.PID)
	status := process.Status()
	inside := func(field string, m ids.Ranges) (list []uint32) {
		for word := range strings.FieldsSeq(status.Field(field)) {
			host, _ := strconv.ParseUint(word, 10, 32)
			if id, ok := m.ToInside(uint32(host)); ok {
				list = append(list, id)
			}
		}
		return list
	}
	const forFiles = 3 // after the real, the effective and the saved id
	uids, gids := inside("Uid", t.sandbox.IDs.UIDs), inside("Gid", t.sandbox.IDs.GIDs)
	if len(uids) <= forFiles || len(gids) <= forFiles {
		return unix.ESRCH
	}
	t.uid, t.gid, t.groups = uids[forFiles], gids[forFiles], inside("Groups", t.sandbox.IDs.GIDs)
	t.umask, _ = strconv.ParseUint(status.Field("Umask"), 8, 32)
	// In a user namespace of its own, a thread's capabilities are not the sandbox's.
	if inSandboxNamespace(process) {
		t.caps = status.Capabilities()
	}
	return nil
}

// inSandboxNamespace reports whether a command's user namespace is a child of the caller's, as the
// sandbox's is. See ioctl_nsfs(2).
func inSandboxNamespace(process proc.Process) bool {
	own, err := unix.Open(process.Path("ns/user"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(own)
	parent, err := unix.IoctlRetInt(own, unix.NS_GET_PARENT)
	if err != nil {
		return false
	}
	defer unix.Close(parent)
	var above, callers unix.Stat_t
	return unix.Fstat(parent, &above) == nil && unix.Stat("/proc/self/ns/user", &callers) == nil && above.Ino == callers.Ino
}

func (t *thread) keep(fd int) *os.File {
	t.opened = append(t.opened, os.NewFile(uintptr(fd), "a command's file"))
	return t.opened[len(t.opened)-1]
}

func (t *thread) close() {
	for _, f := range t.opened {
		_ = f.Close()
	}
}

// text copies a string of at most limit bytes from the thread's memory.
func (t *thread) text(address uint64, limit int, tooLong unix.Errno) (string, error) {
	buf := make([]byte, limit+1)
	n, _ := t.Read(address, buf)
	switch end := bytes.IndexByte(buf[:max(n, 0)], 0); {
	case end >= 0:
		return string(buf[:end]), nil
	case n == len(buf):
		return "", tooLong
	}
	return "", unix.EFAULT
}

// run carries out a plan as the thread. before adds steps that have the helper's rights.
func (t *thread) run(before, build func(*plan.Plan)) (client.Reply, error) {
	if !t.Waiting() {
		return client.Reply{}, unix.ESRCH // what was read may have been another process's
	}
	p := new(plan.Plan)
	if before != nil {
		before(p)
	}
	t.sandbox.Become(p, t.uid, t.gid, t.groups, t.caps)
	build(p)
	return t.sandbox.Helper.Do(context.Background(), wire.RunInChild, p)
}

// descriptor returns the file behind one of the thread's descriptors, or behind AT_FDCWD.
func (t *thread) descriptor(fd int) (*os.File, error) {
	own, err := t.Descriptor(fd)
	if err != nil {
		return nil, err
	}
	return t.keep(own), nil
}

// find opens a path with O_PATH, as the thread would. An empty name is dir itself.
func (t *thread) find(dir int, name string, flags uint64) (*os.File, error) {
	// C libraries name a descriptor by this path. The child would find the helper's there.
	for _, prefix := range []string{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"} {
		rest, ok := strings.CutPrefix(name, prefix)
		number, rest, _ := strings.Cut(rest, "/")
		if fd, err := strconv.ParseUint(number, 10, 31); ok && err == nil {
			dir, name = int(fd), strings.TrimLeft(rest, "/")
			break
		}
	}
	if strings.HasPrefix(name, "/") {
		dir = unix.AT_FDCWD // the kernel ignores it, even if it is not open
	}
	start, err := t.descriptor(dir)
	if err != nil || name == "" {
		return start, err
	}
	fd, err := unix.Open(proc.Process(t.PID).Path("root"), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	root := t.keep(fd)
	reply, err := t.run(func(p *plan.Plan) {
		p.Call("take the command's root", unix.SYS_FCHDIR, p.File(root))
		p.Call("take the command's root", unix.SYS_CHROOT, p.String("."))
	}, func(p *plan.Plan) {
		p.Open("find "+name, plan.A, p.File(start), name, unix.OpenHow{Flags: unix.O_PATH | flags, Resolve: unix.RESOLVE_NO_MAGICLINKS})
		p.Return(plan.A)
	})
	if err != nil {
		return nil, err
	}
	return t.keep(reply.FDs[0]), nil
}

// change makes a call in which sparePath stands for f. Before Linux 6.6, no call changes the
// mode through an O_PATH descriptor, so this goes through /proc, with a number that is known ahead.
func (t *thread) change(f *os.File, call uintptr, args func(*plan.Plan) []plan.Arg) error {
	_, err := t.run(nil, func(p *plan.Plan) {
		p.Call("name the file", unix.SYS_DUP3, p.File(f), plan.Int(wire.Spare), plan.Int(unix.O_CLOEXEC))
		p.Call(t.Name, call, args(p)...)
		p.Call("let go of the file", unix.SYS_DUP3, plan.Int(0), plan.Int(wire.Spare), plan.Int(unix.O_CLOEXEC))
	})
	return err
}

func sparePath(p *plan.Plan) plan.Arg { return p.String("/proc/self/fd/" + strconv.Itoa(wire.Spare)) }
