package seccomp

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// childVar makes the test binary load the filter that it is sent on descriptor
// 3, send the listener back, and run the probes that its arguments name.
const childVar = "FILTER_TEST_CHILD"

func TestMain(m *testing.M) {
	mode := os.Getenv(childVar)
	if mode == "" {
		os.Exit(m.Run())
	}
	runtime.LockOSThread() // the filter binds this thread alone
	if err := loadFilter(mode == "notify"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	for _, name := range os.Args[1:] {
		err := probe(name)
		if errno, ok := errors.AsType[unix.Errno](err); ok && errno != 0 {
			fmt.Println(unix.ErrnoName(errno))
		} else if !ok && err != nil {
			fmt.Println(err)
		} else {
			fmt.Println("ok")
		}
	}
	unix.Exit(0)
}

func loadFilter(notify bool) error {
	code := make([]byte, maxInstructions*instructionSize)
	n, err := unix.Read(3, code)
	if err != nil {
		return err
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	var flags uintptr
	if notify {
		flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	}
	fd, errno := install(code[:n], flags)
	if errno != 0 {
		return errno
	}
	if !notify {
		return nil
	}
	defer unix.Close(fd)
	return unix.Sendmsg(3, []byte{0}, unix.UnixRights(fd), nil, 0)
}

func install(code []byte, flags uintptr) (int, unix.Errno) {
	prog := unix.SockFprog{Len: uint16(len(code) / instructionSize), Filter: (*unix.SockFilter)(unsafe.Pointer(&code[0]))}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&prog)))
	return int(fd), errno
}

const floodSize = 2000

func probe(name string) error {
	raw := func(nr, a, b, c uintptr) error {
		_, _, errno := unix.Syscall(nr, a, b, c)
		return errno
	}
	socket := func(family, kind, protocol int) error {
		_, err := unix.Socket(family, kind, protocol)
		return err
	}
	pin := func(pid int) error { // to the CPUs that it has already
		var set unix.CPUSet
		if err := unix.SchedGetaffinity(pid, &set); err != nil {
			return err
		}
		return unix.SchedSetaffinity(pid, &set)
	}
	switch name {
	case "ptrace": // ESRCH if it reaches the kernel
		return raw(unix.SYS_PTRACE, unix.PTRACE_CONT, 0, 0)
	case "clone3": // EINVAL
		return raw(unix.SYS_CLONE3, 0, 0, 0)
	case "setns": // EBADF
		return unix.Setns(-1, 0)
	case "tiocsti": // EBADF
		request := uint64(unix.TIOCSTI | high)
		return raw(unix.SYS_IOCTL, ^uintptr(0), uintptr(request), 0)
	case "io_uring":
		return raw(unix.SYS_IO_URING_SETUP, 0, 0, 0)
	case "tcp":
		return socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	case "udp":
		return socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	case "packet":
		return socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
	case "uevent":
		return socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_KOBJECT_UEVENT)
	case "dgram-pair":
		_, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		return err
	case "go-socket": // Go tries MPTCP for a listener
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if errors.Is(err, unix.EADDRNOTAVAIL) { // loopback is down
			return nil
		} else if err != nil {
			return err
		}
		return l.Close()
	case "setuid-file":
		_, err := unix.Open("file", unix.O_CREAT|unix.O_WRONLY, 0o4755)
		return err
	case "mkdir":
		return unix.Mkdir("dir", 0o755)
	case "shm": // EINVAL
		_, err := unix.SysvShmCtl(-1, unix.IPC_STAT, new(unix.SysvShmDesc))
		return err
	case "nice":
		return unix.Setpriority(unix.PRIO_PROCESS, 0, 19)
	case "pin-thread":
		return pin(unix.Gettid())
	case "pin-parent":
		return pin(os.Getppid())
	case "pin-child":
		child := exec.Command("/proc/self/exe") // waits in loadFilter
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		defer w.Close()
		child.ExtraFiles = []*os.File{r}
		if err := child.Start(); err != nil {
			return err
		}
		defer func() { _ = child.Process.Kill(); _ = child.Wait() }()
		return pin(child.Process.Pid)
	case "own-listener":
		_, errno := install([]byte{6, 0, 0, 0, 0, 0, 0xff, 0x7f}, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
		return errno
	case "flood":
		for i := range floodSize {
			if err := socket(1000+i, unix.SOCK_STREAM, 0); !errors.Is(err, unix.EPERM) {
				return fmt.Errorf("socket %d: %w", i, err)
			}
		}
		return nil
	case "wait":
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}
	return errors.New("no-probe-" + strings.ReplaceAll(name, " ", "-"))
}
