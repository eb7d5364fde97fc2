package jail

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
)

const (
	// A VMM's uid and gid are firstID plus its helper's pid, so no two running VMMs
	// share them. This range lies above the one that internal/sys/ids uses.
	firstID = 0x7B000000

	id       = "sandbox"
	jailSize = "64m" // the jailer copies Firecracker in

	// APISocket is where Firecracker listens, inside the jail.
	APISocket = "/run/firecracker.socket"
)

// File is a host file that appears at the top of the jail.
type File struct {
	Name, Source string
	Writable     bool // the VMM's user also becomes the host file's owner
}

// Jail is the namespaces and root directory for one VMM and, after Start, the VMM
// itself.
type Jail struct {
	binaries Binaries
	helper   *client.Helper
	base     string
	root     *os.File
	console  console
	closing  sync.Once

	exited chan struct{}
	exit   error
}

// New makes a jail, mounted on the empty directory base. On the host, base stays
// empty.
func New(ctx context.Context, b Binaries, base string, files []File) (*Jail, error) {
	h, err := client.Start(ctx, client.Config{Namespaces: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC})
	if err != nil {
		return nil, err
	}
	j := &Jail{binaries: b, helper: h, base: base}
	reply, err := h.Run(ctx, j.buildPlan(files))
	if err != nil {
		h.Close()
		return nil, fmt.Errorf("make the jail: %w", err)
	}
	j.root = os.NewFile(uintptr(reply.FDs[0]), "jail")
	return j, nil
}

// buildPlan returns the plan that builds the jail's root where the jailer expects
// it, and bind-mounts the files there. Hard links would not do: they need a single
// file system, and share the original's owner.
func (j *Jail) buildPlan(files []File) *plan.Plan {
	p := new(plan.Plan)
	p.Call("detach from the host's mounts", unix.SYS_MOUNT, plan.Null, p.String("/"), plan.Null, plan.Int(unix.MS_REC|unix.MS_SLAVE), plan.Null)
	p.Call("mount a tmpfs", unix.SYS_MOUNT, p.String("jail"), p.String(j.base), p.String("tmpfs"), plan.Int(unix.MS_NOSUID), p.String("mode=0700,nr_inodes=256,size="+jailSize))
	root := j.base
	for _, name := range []string{filepath.Base(j.binaries.Firecracker), id, "root"} {
		root += "/" + name
		p.Call("make its root", unix.SYS_MKDIRAT, plan.CWD, p.String(root), plan.Int(0o700))
	}
	for _, f := range files {
		source, target := p.String(f.Source), p.String(root+"/"+f.Name)
		flags := unix.MS_REMOUNT | unix.MS_BIND | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
		if f.Writable {
			p.Call("hand over "+f.Source, unix.SYS_FCHOWNAT, plan.CWD, source, plan.Int(j.ID()), plan.Int(j.ID()), plan.Int(unix.AT_SYMLINK_NOFOLLOW))
		} else {
			flags |= unix.MS_RDONLY
		}
		p.Call("make a place for "+f.Name, unix.SYS_MKNODAT, plan.CWD, target, plan.Int(unix.S_IFREG), plan.Null)
		p.Call("bind "+f.Source, unix.SYS_MOUNT, source, target, plan.Null, plan.Int(unix.MS_BIND), plan.Null)
		p.Call("restrict "+f.Source, unix.SYS_MOUNT, plan.Null, target, plan.Null, plan.Int(flags), plan.Null)
	}
	p.Open("open its root", plan.A, plan.CWD, root, unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY})
	p.Return(plan.A)
	return p
}

// ID is the VMM's user and group.
func (j *Jail) ID() int { return firstID + j.helper.PID() }

// Helper is the process that holds the jail's namespaces.
func (j *Jail) Helper() *client.Helper { return j.helper }

// Start starts the VMM in the given cgroups. The VMM cannot write a file longer
// than maxFile bytes.
func (j *Jail) Start(ctx context.Context, groups []*cgroup.Group, maxFile int64) error {
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	p := new(plan.Plan)
	if err := unix.SetNonblock(int(input.Fd()), false); err != nil {
		p.Fail(err)
	}
	for _, g := range groups {
		tasks, dir := g.Join()
		for _, f := range tasks {
			p.Write("join the VMM's cgroup", p.File(f), []byte("0"))
		}
		if dir != nil {
			p.StartIn(dir)
		}
	}
	console := p.Give(input)
	p.Call("attach the console", unix.SYS_DUP3, console, plan.Int(1), plan.Null)
	p.Call("attach the console", unix.SYS_DUP3, console, plan.Int(2), plan.Null)
	// The caller's umask would otherwise apply to the device nodes that the jailer
	// creates.
	p.Call("set the file mode mask", unix.SYS_UMASK, plan.Int(0o022))
	p.Prctl("forbid new privileges", unix.PR_SET_NO_NEW_PRIVS, 1)
	user := strconv.Itoa(j.ID())
	p.Call("run "+j.binaries.Jailer, unix.SYS_EXECVE, p.String(j.binaries.Jailer), p.Strings([]string{
		"jailer", "--id", id, "--exec-file", j.binaries.Firecracker, "--uid", user, "--gid", user,
		"--chroot-base-dir", j.base, "--resource-limit", "fsize=" + strconv.FormatInt(maxFile, 10),
		"--", "--level", "Error",
	}), p.Strings(nil))
	vmm, err := j.helper.Send(ctx, wire.Spawn, p)
	if err == nil {
		_, err = vmm.Wait(ctx)
	}
	if err != nil {
		output.Close()
		return err
	}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		defer output.Close()
		j.console.drain(output)
	}()
	j.exited = make(chan struct{})
	go func() {
		j.exit = describeExit(vmm.Exit())
		// Read the remaining output, but not for ever: a stray child may hold the
		// pipe open.
		_ = output.SetReadDeadline(time.Now().Add(time.Second))
		<-drained
		close(j.exited)
	}()
	return nil
}

func describeExit(end wire.ExitBody, err error) error {
	switch status := unix.WaitStatus(end.Status); {
	case err != nil:
		return err
	case status.Signaled():
		return fmt.Errorf("firecracker was ended by %s", unix.SignalName(status.Signal()))
	case status.ExitStatus() == 0:
		return errors.New("the guest panicked or restarted")
	default:
		return fmt.Errorf("firecracker ended with status %d", status.ExitStatus())
	}
}

// Exited is closed when a started VMM has ended.
func (j *Jail) Exited() <-chan struct{} { return j.exited }

// Exit says how the VMM ended. Call it only after Exited is closed.
func (j *Jail) Exit() error { return j.exit }

// Console returns the console's last lines, each after a newline and a tab.
func (j *Jail) Console() string { return j.console.tail() }

// PID returns the VMM's process id, or 0 if it cannot be found.
func (j *Jail) PID() int {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", j.helper.PID()))
	var pid int
	_, _ = fmt.Sscan(string(children), &pid)
	return pid
}

// Unfiltered reports whether the running VMM is known to have no seccomp filter.
// Firecracker has none when it is built for another target than those of its
// releases.
func (j *Jail) Unfiltered() bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", j.PID()))
	return bytes.Contains(status, []byte("\nSeccomp:\t0"))
}

// Close kills the VMM and waits until it is gone, with its namespaces.
func (j *Jail) Close() {
	j.closing.Do(func() {
		j.helper.Close()
		j.root.Close()
		if j.exited != nil {
			<-j.exited
		}
	})
}

// open opens a path in the jail with O_PATH. It follows no symlink, because the VMM
// can write to the jail.
func (j *Jail) open(path string) (fd int, err error) {
	raw, err := j.root.SyscallConn()
	if err != nil {
		return -1, err
	}
	errClosed := raw.Control(func(root uintptr) {
		fd, err = unix.Openat2(int(root), "."+path, &unix.OpenHow{
			Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
		})
	})
	return fd, errors.Join(errClosed, err)
}

// byDescriptor returns a path to the file that fd refers to. It is short enough for
// a Unix socket's address, which is limited to 108 bytes.
func byDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// Dial connects to a Unix socket in the jail.
func (j *Jail) Dial(ctx context.Context, path string) (net.Conn, error) {
	fd, err := j.open(path)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	return new(net.Dialer).DialContext(ctx, "unix", byDescriptor(fd))
}

// Listen makes a socket at the top of the jail for the VMM to connect to. Call
// it before Start, while the jail can still be trusted.
func (j *Jail) Listen(name string) (*net.UnixListener, error) {
	path := byDescriptor(int(j.root.Fd())) + "/" + name
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false)
	if err := os.Chown(path, j.ID(), j.ID()); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// InNetwork runs f on a thread that is in the jail's network namespace.
func (j *Jail) InNetwork(ctx context.Context, f func() error) error {
	// Get the namespace from a socket that was created in it. /proc/PID/ns/net
	// would need a /proc that belongs to the caller's PID namespace.
	socket, err := j.helper.Socket(ctx, unix.AF_UNIX, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer socket.Close()
	theirs, err := unix.IoctlRetInt(int(socket.Fd()), unix.SIOCGSKNS)
	if err != nil {
		return fmt.Errorf("open the jail's network namespace: %w", err)
	}
	defer unix.Close(theirs)
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		ours, err := os.Open("/proc/thread-self/ns/net")
		if err == nil {
			defer ours.Close()
			err = unix.Setns(theirs, unix.CLONE_NEWNET)
		}
		if err != nil {
			runtime.UnlockOSThread()
			done <- fmt.Errorf("enter the jail's network namespace: %w", err)
			return
		}
		err = f()
		// A thread that cannot return to its own namespace stays locked, so it ends
		// with this goroutine.
		if err := unix.Setns(int(ours.Fd()), unix.CLONE_NEWNET); err == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}
