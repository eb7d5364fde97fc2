package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/landlock-lsm/go-landlock/landlock"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/sys/proc"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// roleOf returns a process's argv[0].
func roleOf(pid int) string {
	name, _, _ := strings.Cut(hostFile(fmt.Sprintf("/proc/%d/cmdline", pid)), "\x00")
	return name
}

func childrenNamed(name string) []int {
	return slices.DeleteFunc(children(), func(pid int) bool { return roleOf(pid) != name })
}

// callerChanges are things that a program may do to itself while it has a sandbox. script prints
// something else once a command has inherited the change.
var callerChanges = map[string]struct {
	change       func() error
	script, want string
}{
	"umask": {func() error { unix.Umask(0o057); return nil }, "umask", "0057"},
	"limit": {
		func() error { return unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1 << 30, Max: 1 << 30}) },
		"grep -c 'file size *1073741824' /proc/self/limits", "1",
	},
	"priority": {func() error { return unix.Setpriority(unix.PRIO_PGRP, 0, 19) }, "nice", "19"},
	"filter":   {outerRule{call: unix.SYS_UNAME, action: answerEPERM}.load, "uname 2>/dev/null || echo refused", "refused"},
	"user": {
		func() error { return errors.Join(syscall.Setgid(65534), syscall.Setuid(65534)) },
		"id -u", "65534",
	},
	"Landlock, undumpable": {enterLandlock, writeProbe, "refused"},
	"Landlock":             {enterLandlock, writeProbe, "refused"},
}

const writeProbe = "touch /tmp/$$.probe 2>/dev/null && rm /tmp/$$.probe || echo refused"

func enterLandlock() error {
	return landlock.V1.RestrictPaths(landlock.RODirs("/"), landlock.RWDirs("/dev", "/var/tmp"))
}

func init() {
	roles["changing caller"] = func(args []string) error {
		c := callerChanges[args[0]]
		// This is set beforehand, so that it cannot be what gives a filter or Landlock away.
		if err := (outerRule{call: unix.SYS_ACCT, action: answerEPERM}).load(); err != nil {
			return err
		}
		if strings.HasSuffix(args[0], "undumpable") {
			_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // which has no way to fail
		}
		first, err := sandbox.New(sandbox.Disabled())
		if err != nil {
			return err
		}
		defer first.Close()
		j := soakJob{ctx: context.Background()}
		if err := j.expect(first, c.want, sandbox.Shell(c.script)); !errors.Is(err, errWrongResult) {
			return fmt.Errorf("before the change, the script already gives its result: %w", err)
		}
		if err := c.change(); err != nil {
			return err
		}
		second, err := sandbox.New(sandbox.Disabled())
		if err != nil {
			return err
		}
		defer second.Close()
		return j.expect(second, c.want, sandbox.Shell(c.script))
	}
}

func TestCommandsInheritTheCallersLaterChanges(t *testing.T) {
	newSandbox(t)
	for name := range callerChanges {
		t.Run(name, func(t *testing.T) {
			cmd := roleOnHost("changing caller", name)
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			if name == "user" {
				cmd.Path = copiedCaller(t).Path
			}
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
}

func init() {
	roles["gives up root"] = func([]string) error {
		j := soakJob{ctx: context.Background()}
		var old []*sandbox.Sandbox
		for _, uid := range []int{0, 65534} {
			if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(uid), syscall.Setuid(uid)); err != nil {
				return err
			}
			for i, m := range modes {
				sb, err := sandbox.New(m.opts...)
				if err != nil {
					return err
				}
				defer sb.Close()
				want := fmt.Sprint(uid)
				if uid == 0 && i == 0 {
					want = "1000"
				}
				if err := j.expect(sb, want, sandbox.Command("id", "-u")); err != nil {
					return fmt.Errorf("%s, as %d: %w", m.name, uid, err)
				}
				old = append(old, sb)
			}
		}
		if _, err := old[0].Run(j.ctx, sandbox.Command("true")); err == nil || errors.Is(err, sandbox.ErrUnsupported) {
			return errors.Join(errors.New("root's Sandbox should fail without blaming the host"), err)
		}
		return nil
	}
}

func TestNewAfterGivingUpRoot(t *testing.T) {
	cmd := roleOnHost("gives up root")
	cmd.Path = copiedCaller(t).Path
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

// forkerChecks each need a process that has no other sandbox.
var forkerChecks = map[string]func(sb *sandbox.Sandbox, forker int) error{
	"is kept": func(sb *sandbox.Sandbox, forker int) error {
		err := errors.Join(echo(sb, 1), echo(sb, 2))
		if now := childrenNamed(wire.ArgForker); !slices.Equal(now, []int{forker}) {
			return fmt.Errorf("the forker was %d, and now is %v", forker, now)
		}
		return err
	},
	"is replaced when killed": func(sb *sandbox.Sandbox, forker int) error {
		s, err := sb.Open(context.Background())
		if err != nil {
			return err
		}
		return errors.Join(syscall.Kill(forker, syscall.SIGKILL), echo(sb, 1), echo(s, 2))
	},
	"is replaced when killed with a request in hand": func(sb *sandbox.Sandbox, forker int) error {
		if err := syscall.Kill(forker, syscall.SIGSTOP); err != nil {
			return err
		}
		proc.Process(forker).Await(proc.Stopped, time.Now().Add(patience))
		time.AfterFunc(100*time.Millisecond, func() { _ = syscall.Kill(forker, syscall.SIGKILL) })
		return echo(sb, 1)
	},
	"gives a helper no capability that set-up does not need": func(sb *sandbox.Sandbox, _ int) error {
		if _, err := sb.Open(context.Background()); err != nil {
			return err
		}
		const needless = 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_SYS_MODULE | 1<<unix.CAP_SYS_RAWIO | 1<<unix.CAP_SYS_BOOT | 1<<unix.CAP_SYS_TIME
		helpers := childrenNamed(wire.ArgHelper)
		if len(helpers) == 0 {
			return errors.New("the session has no helper")
		}
		for _, pid := range helpers {
			var sets [2]unix.CapUserData
			err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(pid)}, &sets[0])
			if err != nil && !errors.Is(err, unix.ESRCH) { // the first run's may have ended
				return err
			}
			if sets[0].Permitted&needless != 0 {
				return fmt.Errorf("a helper has the capabilities %#x", sets[0].Permitted)
			}
		}
		return nil
	},
	"is given up on when stopped": func(sb *sandbox.Sandbox, forker int) error {
		if err := syscall.Kill(forker, syscall.SIGSTOP); err != nil {
			return err
		}
		proc.Process(forker).Await(proc.Stopped, time.Now().Add(patience))
		ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
		defer cancel()
		if _, err := sb.Run(ctx, sandbox.Command("true")); !errors.Is(err, context.DeadlineExceeded) {
			return errors.Join(errors.New("the run did not meet its deadline"), err)
		}
		return echo(sb, 1)
	},
	"starts one sandbox for commands that are wrapped and dropped": func(sb *sandbox.Sandbox, _ int) error {
		for range 20 {
			if err := sb.Wrap(exec.Command("true")); err != nil {
				return err
			}
			time.Sleep(time.Millisecond)
		}
		if helpers := childrenNamed(wire.ArgHelper); len(helpers) > 2 { // the first run's may be ending
			return fmt.Errorf("there are %d helpers", len(helpers))
		}
		return nil
	},
	"never holds a secret": func(sb *sandbox.Sandbox, forker int) error {
		cmd, secret := sandbox.Command("true"), rand.Text()
		cmd.Env = []string{"SECRET=" + secret}
		if _, err := sb.Run(context.Background(), cmd); err != nil {
			return err
		}
		memory, err := writableMemory(forker)
		if err != nil {
			return err
		}
		if !bytes.Contains(memory, []byte("GOGC=off")) {
			return errors.New("the forker's own environment was not found")
		}
		if bytes.Contains(memory, []byte(secret)) || bytes.Contains(memory, []byte(roleVar+"=forker")) {
			return errors.New("the forker has a variable of the command, or of the caller")
		}
		return nil
	},
}

func writableMemory(pid int) (all []byte, err error) {
	mem, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return nil, err
	}
	defer mem.Close()
	for line := range strings.Lines(hostFile(fmt.Sprintf("/proc/%d/maps", pid))) {
		var from, to int64
		var rights string
		// Larger mappings are the race detector's, and the runtime's sparse tables.
		if _, _ = fmt.Sscanf(line, "%x-%x %s", &from, &to, &rights); rights == "rw-p" && to-from < 16<<20 {
			part := make([]byte, to-from)
			n, _ := mem.ReadAt(part, from)
			all = append(all, part[:n]...)
		}
	}
	return all, nil
}

func init() {
	roles["forker"] = func(args []string) error {
		sb, err := sandbox.New()
		if err != nil {
			return err
		}
		// This uses up the sandbox that New has tried.
		if err := echo(sb, 0); err != nil {
			return err
		}
		forkers := childrenNamed(wire.ArgForker)
		if len(forkers) != 1 {
			return fmt.Errorf("the forkers are %v", forkers)
		}
		if err := errors.Join(forkerChecks[args[0]](sb, forkers[0]), sb.Close()); err != nil {
			return err
		}
		if left := children(); len(left) > 0 {
			return fmt.Errorf("Close has left %v", left)
		}
		return nil
	}
}

func TestForker(t *testing.T) {
	newSandbox(t)
	for name := range forkerChecks {
		t.Run(name, func(t *testing.T) {
			if strings.Contains(name, "stopped") {
				testenv.Slow(t)
			}
			if out, err := roleOnHost("forker", name).CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
}

func init() {
	roles["limit CPU time"] = func([]string) error {
		sb, err := sandbox.New(sandbox.Without(sandbox.Cgroup))
		if err != nil {
			return err
		}
		defer sb.Close()
		// No single process reaches the limit, so the library has to find them all.
		cmd := sandbox.Shell(`for n in 1 2 3 4 5 6 7 8; do (while :; do :; done) & done; wait`)
		cmd.Limits.CPUTime, cmd.Timeout = 200*time.Millisecond, patience
		res, err := sb.Run(context.Background(), cmd)
		if err == nil && (res.Reason != sandbox.CPUTimeExceeded || res.Usage.CPUTime > 2*time.Second) {
			err = fmt.Errorf("it ended by %s after %v", res.Reason, res.Usage.CPUTime)
		}
		return err
	}
}

// An ordinary caller may not inspect its helper, so hidepid hides that process from it.
func TestCommandsAreFoundUnderHidepid(t *testing.T) {
	testenv.Heavy(t)
	const script = `mount -t proc -o hidepid=2 proc /proc && exec setpriv --reuid 65534 --regid 65534 --clear-groups "$0"`
	cmd := roleOnHost("limit CPU time")
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", script, copiedCaller(t).Path}
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS} // which also makes the mounts private
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestSandboxesShareNoNamespace(t *testing.T) {
	sb := newSandbox(t)
	seen := map[string]bool{}
	const script = `cd /proc/self/ns; for n in cgroup ipc mnt net pid user uts; do readlink $n; done`
	lists := []string{onHost(t, "/", script)}
	for range 3 { // the sessions stay open, so the kernel cannot reuse a number
		lists = append(lists, output(t, openSession(t, sb), script+"; sleep 300 >/dev/null 2>&1 &"))
	}
	for _, list := range lists {
		for name := range strings.FieldsSeq(list) {
			seen[name] = true
		}
	}
	if len(seen) != 7*len(lists) {
		t.Errorf("some are shared: %q", lists)
	}
}
