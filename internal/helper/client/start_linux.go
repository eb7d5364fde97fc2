package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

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

// Environ returns the whole environment of a forker or a stand-in.
func Environ() []string {
	// Both replace the runtime's signal handlers, which rules out asynchronous preemption. They
	// also close the descriptors through which the runtime would follow its cgroup's CPU limit.
	env := []string{"GOMAXPROCS=1", "GOGC=off", "GODEBUG=asyncpreemptoff=1,updatemaxprocs=0,containermaxprocs=0"}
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
const setUpCaps = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_NET_ADMIN |
	1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_RESOURCE | 1<<unix.CAP_MKNOD | 1<<unix.CAP_SETFCAP | 1<<unix.CAP_NET_RAW |
	1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_AUDIT_WRITE

// Start starts a helper. It does not wait for the helper to be ready.
func Start(ctx context.Context, c Config) (*Helper, error) {
	if err := Usable(); err != nil {
		return nil, err
	}
	started, err := fork(ctx, c)
	if err != nil {
		return nil, err
	}
	pid := started.pid
	pidfd, err := openChild(pid)
	if err != nil {
		_ = unix.Close(started.socket)
		return nil, err
	}
	h := newHelper(pid, pidfd, started.socket, c.Warden)
	if c.Namespaces&unix.CLONE_NEWUSER != 0 {
		if err := c.Map.Apply(ctx, pid); err != nil {
			h.Close()
			return nil, fmt.Errorf("map user ids: %w", err)
		}
	}
	return h, nil
}

func fork(ctx context.Context, c Config) (child, error) {
	dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	request := wire.Fork{Namespaces: uint64(c.Namespaces), Caps: setUpCaps, Warden: c.Warden, Dumpable: dumpable == 1}
	if c.Cgroup == nil {
		return forkResident(ctx, request)
	}
	f, err := startForker(c.Cgroup)
	if err != nil {
		return child{}, err
	}
	defer f.end()
	return f.fork(ctx, request, false)
}

// socketPair returns the caller's end of a new socket, and the other.
func socketPair() (ours, theirs int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, 0, fmt.Errorf("make the helper's socket: %w", err)
	}
	return pair[0], pair[1], nil
}

// openChild returns a pidfd for a child that has not been reaped. If it cannot, it ends the child.
func openChild(pid int) (pidfd int, err error) {
	if pidfd, err = unix.PidfdOpen(pid, 0); err != nil {
		_ = unix.Kill(pid, unix.SIGKILL)
		_, _ = reap(pid)
		return 0, fmt.Errorf("%w: %w", ErrStart, err)
	}
	return pidfd, nil
}

// reap waits for a child to end. A negative pid stands for any child in that process group.
func reap(pid int) (status unix.WaitStatus, err error) {
	for {
		if _, err := unix.Wait4(pid, &status, unix.WALL, nil); !errors.Is(err, unix.EINTR) {
			return status, err
		}
	}
}
