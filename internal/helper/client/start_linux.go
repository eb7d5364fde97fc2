package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Self is a path to the running binary. It works even after the file has been
// deleted or replaced.
const Self = "/proc/self/exe"

// ErrStart marks the failure to create a helper's process.
var ErrStart = errors.New("start the helper")

// Config says where a helper starts. The zero value is a plain child.
type Config struct {
	// Namespaces holds CLONE_NEW flags. With CLONE_NEWUSER, Map is the namespace's
	// id map. The helper has the capabilities that set-up needs there, and keeps
	// the caller's own host ids.
	Namespaces uintptr
	Map        ids.Map
	// Warden starts the helper as the child of a warden, a process that kills the
	// helper's descendants when the helper ends. In a PID namespace the kernel does
	// that, so a helper that runs commands needs either Warden or CLONE_NEWPID.
	Warden bool
	// Cgroup, if not nil, is the cgroup v2 directory in which the helper starts.
	Cgroup *os.File
}

// Usable says why this program cannot start helpers, or is nil.
var Usable = sync.OnceValue(func() error {
	const atSecure = 23 // AT_SECURE in getauxval(3)
	why := helper.Obstacle()
	auxv, _ := unix.Auxv()
	if why == "" && slices.Contains(auxv, [2]uintptr{atSecure, 1}) {
		why = "this program is set-id or has file capabilities"
	}
	if why != "" {
		return errors.New("cannot run this binary again as a helper: " + why)
	}
	return nil
})

// Environ returns a helper's whole environment.
func Environ() []string {
	// The Go runtime needs two processors (Ps), so that a main thread blocked in a
	// step cannot starve the goroutine that watches for the caller's exit. The
	// helper replaces the runtime's signal handlers, which rules out asynchronous
	// preemption. It also closes the descriptors through which the runtime would
	// follow its cgroup's CPU limit.
	env := []string{"GOMAXPROCS=2", "GOGC=off", "GODEBUG=asyncpreemptoff=1,updatemaxprocs=0,containermaxprocs=0"}
	// A dynamically linked binary may need LD_LIBRARY_PATH to start. Empty and
	// relative entries are dropped, since they depend on the working directory.
	dirs := strings.FieldsFunc(os.Getenv("LD_LIBRARY_PATH"), func(r rune) bool { return r == ':' || r == ';' })
	dirs = slices.DeleteFunc(dirs, func(dir string) bool { return dir[0] != '/' })
	if len(dirs) > 0 {
		env = append(env, "LD_LIBRARY_PATH="+strings.Join(dirs, ":"))
	}
	return env
}

// setUpCaps are the capabilities that a helper keeps in its user namespace. Setting
// up the sandbox needs some. overlayfs needs the others, because it works on its
// layers with the credentials of the process that mounted it. The last row is for
// an image's root under WithDockerCompat.
var setUpCaps = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_DAC_READ_SEARCH, unix.CAP_FOWNER, unix.CAP_FSETID,
	unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID, unix.CAP_SETPCAP, unix.CAP_NET_ADMIN,
	unix.CAP_SYS_ADMIN, unix.CAP_SYS_RESOURCE, unix.CAP_MKNOD, unix.CAP_SETFCAP, unix.CAP_NET_RAW,
	unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_CHROOT, unix.CAP_AUDIT_WRITE,
}

// Start starts a helper. It does not wait for the helper to be ready.
func Start(ctx context.Context, c Config) (*Helper, error) {
	if err := Usable(); err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("make the helper's socket: %w", err)
	}
	pid, pidfd, err := spawn(c, pair[1])
	_ = unix.Close(pair[1])
	if err != nil {
		_ = unix.Close(pair[0])
		return nil, err
	}
	h := newHelper(pid, pidfd, pair[0], c.Warden)
	if c.Namespaces&unix.CLONE_NEWUSER != 0 {
		if err := c.Map.Apply(ctx, pid); err != nil {
			h.Close()
			return nil, fmt.Errorf("map user ids: %w", err)
		}
	}
	return h, nil
}

// spawn starts the process, with socket as its descriptor wire.Socket.
func spawn(c Config, socket int) (pid, pidfd int, err error) {
	// The helper's end of the socket blocks.
	if _, err := unix.FcntlInt(uintptr(socket), unix.F_SETFL, 0); err != nil {
		return 0, 0, fmt.Errorf("make the helper's socket: %w", err)
	}
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, 0, fmt.Errorf("open %s: %w", os.DevNull, err)
	}
	defer unix.Close(null)

	// For a new user namespace Go normally uses fork rather than vfork, so that the
	// parent can write the id maps before the child calls execve. But fork copies
	// the page tables, and takes longer the larger the caller's heap is. So we ask
	// for vfork ourselves, and Start writes the maps afterwards. An unmapped user
	// loses its capabilities in execve, except for the ambient ones
	// (capabilities(7)), which is why setUpCaps are made ambient.
	sys := &syscall.SysProcAttr{
		Cloneflags: c.Namespaces | unix.CLONE_VM | unix.CLONE_VFORK,
		Setsid:     true,
		PidFD:      &pidfd,
	}
	if c.Namespaces&unix.CLONE_NEWUSER != 0 {
		sys.AmbientCaps = setUpCaps
	}
	if c.Cgroup != nil {
		sys.UseCgroupFD, sys.CgroupFD = true, int(c.Cgroup.Fd())
	}
	role := wire.ArgHelper
	if c.Warden {
		role = wire.ArgWarden
	}
	attr := &syscall.ProcAttr{
		Dir:   "/",
		Env:   Environ(),
		Files: []uintptr{uintptr(null), uintptr(null), uintptr(null), uintptr(socket)},
		Sys:   sys,
	}
	pid, err = syscall.ForkExec(Self, []string{role}, attr)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) {
		// It may be CLONE_PIDFD that is refused, which would pass for a lack of namespaces.
		sys.PidFD = nil
		if pid, err = syscall.ForkExec(Self, []string{role}, attr); err == nil {
			pidfd, err = openChild(pid)
		}
	}
	if err != nil {
		return 0, 0, fmt.Errorf("%w: %w", ErrStart, err)
	}
	return pid, pidfd, nil
}

// openChild returns a pidfd for a child that has not been reaped. If it cannot, it ends the child.
func openChild(pid int) (pidfd int, err error) {
	if pidfd, err = unix.PidfdOpen(pid, 0); err != nil {
		_ = unix.Kill(pid, unix.SIGKILL)
		_, _ = unix.Wait4(pid, nil, unix.WALL, nil)
	}
	return pidfd, err
}
