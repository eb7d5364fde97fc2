package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/seccomp/terminals"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/seccomp"
)

// newTerminal does as posix_openpt, unlockpt and ptsname do.
func newTerminal() (master *os.File, name string, err error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, "", err
	}
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	return os.NewFile(uintptr(fd), "master"), fmt.Sprint("/dev/pts/", number), errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
}

// hostTerminal stands for another terminal of the user's.
func hostTerminal(t *testing.T) (master *os.File, name string) {
	master, name, err := newTerminal()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = master.Close() })
	return master, name
}

// useTerminal runs a shell on a new terminal, which writes to it under each of its names.
func useTerminal() error {
	master, name, err := newTerminal()
	if err != nil {
		return err
	}
	raw, _ := master.SyscallConn()
	var peer uintptr
	var errno unix.Errno
	_ = raw.Control(func(fd uintptr) {
		peer, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	})
	if errno != 0 {
		return fmt.Errorf("TIOCGPTPEER: %w", errno)
	}
	if flags, _ := unix.FcntlInt(peer, unix.F_GETFD, 0); flags != unix.FD_CLOEXEC {
		return errors.New("O_CLOEXEC was lost")
	}
	slave := os.NewFile(peer, "slave")
	sh := exec.Command("sh", "-ec", `test "$(tty)" = "$0"; echo name >"$0"; echo tty >/dev/tty; echo stream >/dev/stderr; cd /dev; echo relative >>"${0#/dev/}"`, name)
	sh.Stdin, sh.Stdout, sh.Stderr, sh.SysProcAttr = slave, slave, slave, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	err = errors.Join(sh.Run(), slave.Close())
	_, _ = master.WriteTo(os.Stdout) // this ends with EIO, unless something still holds the slave
	return err
}

// openForeign tries to open a terminal that is not the sandbox's, while it has one of its own.
func openForeign(foreign string, tries int) error {
	master, own, err := newTerminal()
	if err != nil {
		return err
	}
	defer master.Close()
	var want unix.Stat_t
	link := os.Getenv("TMPDIR") + "/link"
	if err := errors.Join(unix.Stat(foreign, &want), os.Symlink(foreign, link)); err != nil {
		return err
	}
	for _, name := range []string{foreign, link, own + "/../" + foreign[len("/dev/pts/"):]} {
		for _, flags := range []int{unix.O_RDONLY, unix.O_WRONLY, unix.O_RDWR} {
			if _, err := unix.Open(name, flags|unix.O_NOCTTY, 0); err == nil {
				fmt.Println("opened")
				return nil
			}
		}
	}
	// Another thread changes the path while the call waits for the supervisor.
	var path [32]byte
	var done atomic.Bool
	defer done.Store(true)
	go func() {
		for !done.Load() {
			for _, name := range []string{own, foreign} {
				copy(path[:], name+"\x00")
			}
		}
	}()
	for range tries {
		fd, _, errno := unix.Syscall(unix.SYS_OPENAT, 0, uintptr(unsafe.Pointer(&path)), unix.O_RDWR|unix.O_NOCTTY)
		if errno != 0 {
			continue
		}
		var got unix.Stat_t
		if err := errors.Join(unix.Fstat(int(fd), &got), unix.Close(int(fd))); err != nil || got.Rdev == want.Rdev {
			fmt.Println("opened")
			return err
		}
	}
	return nil
}

// countTerminals makes terminals until there are no more, closes them, and does so again.
func countTerminals() error {
	for range 2 {
		var masters []*os.File
		for len(masters) <= terminals.Max {
			master, _, err := newTerminal()
			if errors.Is(err, unix.ENOSPC) {
				break
			}
			if err != nil {
				return err
			}
			masters = append(masters, master)
		}
		fmt.Println(len(masters))
		for _, master := range masters {
			_ = master.Close()
		}
	}
	return nil
}

func init() {
	roles["terminal"] = func(args []string) error {
		switch args[0] {
		case "use":
			return useTerminal()
		case "count":
			return countTerminals()
		case "name":
			_, name, err := newTerminal()
			fmt.Print(name)
			return err
		}
		tries, _ := strconv.Atoi(args[1])
		return openForeign(args[0], tries)
	}
}

func wantWords(t *testing.T, res *sandbox.Result, want string) {
	t.Helper()
	if got := strings.Join(strings.Fields(string(res.Stdout)), " "); got != want || res.Err() != nil {
		t.Errorf("got %q, want %q: %v\n%s", got, want, res.Err(), res.Stderr)
	}
}

func TestHostScratchLetsCommandsMakeTerminals(t *testing.T) {
	for name, more := range map[string]options{
		"default profile": nil, "Docker's profile": {sandbox.WithSeccomp(seccomp.Docker())}, "explain": {sandbox.WithExplain()},
	} {
		t.Run(name, func(t *testing.T) {
			wantWords(t, runCmd(t, newSandbox(t, slices.Concat(withScratch(), more)...), role("terminal", "use")), "name tty stream relative")
		})
	}
	cmd := sandbox.Command("sh", "-ec", `echo name >"$(tty)"; echo stream >/dev/stderr`)
	cmd.TTY = &sandbox.TTY{Rows: 24, Cols: 80}
	wantWords(t, runCmd(t, newSandbox(t, withScratch()...), cmd), "name stream")
}

func TestHostScratchKeepsOtherTerminalsClosed(t *testing.T) {
	_, foreign := hostTerminal(t)
	attempt := role("terminal", foreign, "300")
	wantWords(t, runCmd(t, newSandbox(t, append(withScratch(), sandbox.Without(sandbox.Landlock))...), attempt), "opened")
	sb := newSandbox(t, withScratch()...)
	wantWords(t, runCmd(t, sb, attempt), "")

	// The number of a terminal that the sandbox has closed goes to the next one on the host.
	s := openSession(t, sb)
	closed := string(runCmd(t, s, role("terminal", "name")).Stdout)
	for range 8 { // other programs make terminals too
		if _, foreign = hostTerminal(t); foreign == closed {
			break
		}
	}
	wantRefused(t, s, `echo >"$1"`, foreign)
}

func TestHostScratchBoundsTerminals(t *testing.T) {
	testenv.Slow(t)
	sb := newSandbox(t, withScratch()...)
	wantWords(t, runCmd(t, sb, role("terminal", "count")), fmt.Sprint(terminals.Max, terminals.Max))
	if err := sb.Close(); err != nil {
		t.Fatal(err)
	}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); strings.HasPrefix(target, "/dev/pts/") && strings.HasSuffix(target, "(deleted)") {
			t.Fatalf("the caller still holds %s", target)
		}
	}
}
