package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/seccomp"
)

// outerRule is what a container's filter might do to one system call. If mask is
// not zero, the rule applies only where argument arg, under that mask, equals value.
type outerRule struct{ call, action, arg, mask, value uint32 }

const (
	answerENOSYS = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	answerEPERM  = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	answerEINVAL = unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL)
)

// load puts the rule on every thread of this process.
func (r outerRule) load() error {
	const word, equal = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ
	code := []unix.SockFilter{
		{Code: word, K: 0},
		{Code: equal, K: r.call, Jf: 4},
		{Code: word, K: 16 + 8*r.arg},
		{Code: unix.BPF_ALU | unix.BPF_AND, K: r.mask},
		{Code: equal, K: r.value, Jf: 1},
		{Code: unix.BPF_RET, K: r.action},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	prog := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return errno
	}
	return nil
}

// outcomeOf is "works" if commands run and time out, or else what New says that the host lacks.
func outcomeOf(opts ...sandbox.Option) string {
	sb, err := sandbox.New(opts...)
	if lack, ok := errors.AsType[*sandbox.UnsupportedError](err); ok {
		fmt.Fprintln(os.Stderr, err)
		return "lacks:" + string(lack.Layer)
	}
	if err == nil {
		defer sb.Close()
		err = runAndTimeOut(sb)
	}
	if err != nil {
		return strconv.Quote(err.Error())
	}
	return "works"
}

func runAndTimeOut(sb *sandbox.Sandbox) error {
	ctx := context.Background()
	res, err := sb.Run(ctx, sandbox.Shell("echo ran"))
	if err != nil || string(res.Stdout) != "ran\n" {
		return fmt.Errorf("New succeeded, but Run gave %v, %w", res, err)
	}
	s, err := sb.Open(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	slow := sandbox.Shell("sleep 1000")
	slow.Timeout = 20 * time.Millisecond
	if res, err = s.Run(ctx, slow); err != nil || res.Reason != sandbox.TimedOut {
		return fmt.Errorf("a slow command gave %v, %w", res, err)
	}
	return nil
}

func init() {
	roles["under an outer filter"] = func(args []string) error {
		var r outerRule
		if _, err := fmt.Sscanf(args[0], "{%d %d %d %d %d}", &r.call, &r.action, &r.arg, &r.mask, &r.value); err != nil {
			return err
		}
		if err := r.load(); err != nil {
			return err
		}
		workspace := sandbox.WithWorkspace(args[1])
		optional := sandbox.Optional(sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp)
		fmt.Print(outcomeOf(workspace), " ", outcomeOf(workspace, optional), " ", outcomeOf(workspace, sandbox.Disabled()))
		return nil
	}
}

// New must fail wherever a command would, and blame a layer only if leaving it out helps.
func TestHostThatRefusesOneCall(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	newSandbox(t)
	// These are the outcomes by default, with every layer optional, and disabled.
	const noHelper, noNamespaces, harmless = "lacks: lacks: works", "lacks:namespaces works works", "works works works"
	const all = ^uint32(0)
	for _, c := range []struct {
		name       string
		rule       outerRule
		want, says string
	}{
		{"openat2", outerRule{call: unix.SYS_OPENAT2, action: answerENOSYS}, noHelper, "openat2"},
		{"pidfd_open", outerRule{call: unix.SYS_PIDFD_OPEN, action: answerEPERM}, noHelper, "pidfd_open"},
		{"pidfd_send_signal", outerRule{call: unix.SYS_PIDFD_SEND_SIGNAL, action: answerENOSYS}, noHelper, "pidfd_send_signal"},
		{"RLIMIT_LOCKS", outerRule{unix.SYS_PRLIMIT64, answerEPERM, 1, all, unix.RLIMIT_LOCKS}, noHelper, "RLIMIT_LOCKS"},
		{"subreapers", outerRule{unix.SYS_PRCTL, answerEINVAL, 0, all, unix.PR_SET_CHILD_SUBREAPER}, noHelper, "seccomp filter"},
		{"fchdir", outerRule{call: unix.SYS_FCHDIR, action: answerEPERM}, noHelper, "working directory"},
		{"capset", outerRule{call: unix.SYS_CAPSET, action: answerEPERM}, noHelper, "drop capabilities"},
		{"CLONE_PIDFD", outerRule{unix.SYS_CLONE, answerEINVAL, 0, unix.CLONE_PIDFD, unix.CLONE_PIDFD}, harmless, ""},
		{"close_range", outerRule{call: unix.SYS_CLOSE_RANGE, action: answerENOSYS}, harmless, ""},
		{"getsid", outerRule{call: unix.SYS_GETSID, action: answerEPERM}, harmless, ""},
		{"unshare", outerRule{call: unix.SYS_UNSHARE, action: answerEPERM}, harmless, ""},
		{"user namespaces", outerRule{unix.SYS_CLONE, answerEPERM, 0, unix.CLONE_NEWUSER, unix.CLONE_NEWUSER}, noNamespaces, "seccomp filter"},
		{"sethostname, as Podman does", outerRule{call: unix.SYS_SETHOSTNAME, action: answerEPERM}, noNamespaces, "seccomp filter"},
		{"mount, fatally", outerRule{call: unix.SYS_MOUNT, action: unix.SECCOMP_RET_KILL_PROCESS}, noNamespaces, "seccomp filter"},
		{"umount2", outerRule{call: unix.SYS_UMOUNT2, action: answerEPERM}, noNamespaces, "seccomp filter"},
		{"landlock_restrict_self", outerRule{call: unix.SYS_LANDLOCK_RESTRICT_SELF, action: answerEPERM}, "lacks:landlock works works", "filter"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := roleOnHost("under an outer filter", fmt.Sprint(c.rule), t.TempDir())
			var said strings.Builder
			cmd.Stderr = &said
			got, err := cmd.Output()
			if err != nil || string(got) != c.want || !strings.Contains(said.String(), c.says) {
				t.Errorf("got %q, want %q and a mention of %q: %v\n%s", got, c.want, c.says, err, &said)
			}
		})
	}
}

func init() {
	roles["profile without exit"] = func([]string) error {
		sb, err := sandbox.New(sandbox.WithSeccomp(seccomp.Default().Deny("exit_group", "exit")))
		if err != nil {
			return err
		}
		return sb.Close()
	}
}

// Only the first New in a process rehearses a command, so this needs a process of its own.
func TestNewReturnsUnderAProfileThatForbidsExiting(t *testing.T) {
	newSandbox(t)
	if out, err := roleOnHost("profile without exit").CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}
