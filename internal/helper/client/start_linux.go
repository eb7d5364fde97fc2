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

// Self is the running binary, even once it is deleted or replaced.
const Self = "/proc/self/exe"

// Config says where a helper starts. The zero value is a plain child.
type Config struct {
	// Namespaces holds CLONE_NEW flags. With CLONE_NEWUSER the helper has every
	// capability there, under Map, and keeps the caller's own host ids.
	Namespaces uintptr
	Map        ids.Map
	// Warden starts the helper under a process that kills all that it leaves.
	// A helper that runs commands needs either that or CLONE_NEWPID.
	Warden bool
	// Cgroup is a cgroup v2 folder for the helper itself.
	Cgroup *os.File
}

// Usable says why this program cannot start helpers, or is nil.
var Usable = sync.OnceValue(func() error {
	const atSecure = 23
	why := helper.Obstacle()
	if auxv, _ := unix.Auxv(); why == "" && slices.Contains(auxv, [2]uintptr{atSecure, 1}) {
		why = "this program is set-id or has file capabilities"
	}
	if why != "" {
		return errors.New("cannot run this binary again as a helper: " + why)
	}
	return nil
})

// Environ is a helper's whole environment.
func Environ() []string {
	// Two Ps, so that one stuck in a step cannot hold back the watch on the
	// caller. The helper takes the signal handlers over and closes the runtime's
	// cgroup files, so the runtime must use neither.
	env := []string{"GOMAXPROCS=2", "GOGC=off", "GODEBUG=asyncpreemptoff=1,updatemaxprocs=0,containermaxprocs=0"}
	// The binary may not start without its libraries. An empty or relative entry
	// would load them from the working directory.
	dirs := strings.FieldsFunc(os.Getenv("LD_LIBRARY_PATH"), func(r rune) bool { return r == ':' || r == ';' })
	if dirs = slices.DeleteFunc(dirs, func(dir string) bool { return dir[0] != '/' }); len(dirs) > 0 {
		env = append(env, "LD_LIBRARY_PATH="+strings.Join(dirs, ":"))
	}
	return env
}

// setUpCaps are what set-up and an overlay's own file operations need.
var setUpCaps = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_DAC_READ_SEARCH, unix.CAP_FOWNER, unix.CAP_FSETID,
	unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID, unix.CAP_SETPCAP, unix.CAP_NET_ADMIN,
	unix.CAP_SYS_ADMIN, unix.CAP_SYS_RESOURCE, unix.CAP_MKNOD, unix.CAP_SETFCAP, unix.CAP_NET_RAW,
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

func spawn(c Config, socket int) (pid, pidfd int, err error) {
	if _, err := unix.FcntlInt(uintptr(socket), unix.F_SETFL, 0); err != nil {
		return 0, 0, fmt.Errorf("make the helper's socket: %w", err)
	}
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, 0, fmt.Errorf("open %s: %w", os.DevNull, err)
	}
	defer unix.Close(null)

	// Go gives up vfork for a user namespace, so that it can write the id maps
	// before exec, and the copy then costs by the caller's heap. Ambient
	// capabilities cross exec without maps, so we keep vfork and map afterwards.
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
	pid, err = syscall.ForkExec(Self, []string{role}, &syscall.ProcAttr{
		Dir:   "/",
		Env:   Environ(),
		Files: []uintptr{uintptr(null), uintptr(null), uintptr(null), uintptr(socket)},
		Sys:   sys,
	})
	if err != nil {
		return 0, 0, fmt.Errorf("start the helper: %w", err)
	}
	return pid, pidfd, nil
}
