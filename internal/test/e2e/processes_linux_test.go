package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestRunLeavesNoProcess(t *testing.T) {
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		sb, mark := newSandbox(t, opts...), marker()
		wantOutput(t, sb, "done", `sleep $1 & (setsid sleep $1 &); echo done`, mark)
		if left := hostProcesses(mark); len(left) > 0 {
			t.Errorf("after Run: %v", left)
		}
		s := openSession(t, sb)
		output(t, s, `(setsid sleep $1 &)`, mark)
		eventually(t, "the daemon runs", func() bool { return len(hostProcesses(mark)) > 0 })
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
		if left := hostProcesses(mark); len(left) > 0 {
			t.Errorf("after Close: %v", left)
		}
	})
}

func TestTimeoutStopsADaemon(t *testing.T) {
	testenv.Slow(t)
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		dir := t.TempDir()
		sb := newSandbox(t, append(opts, sandbox.WithWorkspace(dir), sandbox.WithTimeout(time.Second))...)
		for _, r := range []sandbox.Runner{sb, openSession(t, sb)} {
			wantEnd(t, runScript(t, r, `setsid sh -c 'while :; do echo . >>beat; sleep .1; done' & sleep 300`), sandbox.TimedOut, 137)
			before := hostFile(dir + "/beat")
			time.Sleep(400 * time.Millisecond)
			if after := hostFile(dir + "/beat"); after != before || after == "" {
				t.Errorf("the beat went from %d to %d bytes", len(before), len(after))
			}
		}
	})
}

func TestOrphansAreReaped(t *testing.T) {
	res := runScript(t, newSandbox(t), `(sleep .2 & echo $! >/tmp/pid); while test -e /proc/$(cat /tmp/pid); do sleep .1; done; exit 3`)
	wantEnd(t, res, sandbox.Exited, 3)
}

func TestHelperSurvivesEverySignal(t *testing.T) {
	testenv.Slow(t)
	s := openSession(t, newSandbox(t))
	output(t, s, `for task in /proc/1/task/*; do for n in $(seq 1 64); do kill -$n ${task##*/} 2>/dev/null; done; done; true`)
	wantOutput(t, s, "alive", `echo alive`)

	// If the caller is root, its command lacks the right to signal the helper. So the
	// test also sends the signals from outside.
	for n := syscall.Signal(1); n <= 64; n++ {
		if n != syscall.SIGKILL && n != syscall.SIGSTOP {
			if err := syscall.Kill(helperOf(t, s), n); err != nil {
				t.Fatal(n, err)
			}
		}
	}
	wantOutput(t, s, "alive", `echo alive`)
}

// helperOf finds a session's helper as the parent of one of its commands.
func helperOf(t *testing.T, s *sandbox.Session) (pid int) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	mark := marker()
	p, err := s.Start(ctx, sandbox.Command("sleep", mark))
	if err != nil {
		t.Fatal(err)
	}
	eventually(t, "the command shows", func() bool { return len(hostProcesses(mark)) == 1 })
	_, parent, _ := strings.Cut(hostFile("/proc/"+hostProcesses(mark)[0]+"/status"), "PPid:")
	// Tests send signals to this process, so it must not be init, which adopts orphans.
	if _, err := fmt.Sscan(parent, &pid); err != nil || pid <= 1 {
		t.Fatalf("the command's parent is %d: %v", pid, err)
	}
	cancel()
	_, _ = p.Wait()
	return pid
}

func TestDeadHelperIsAnError(t *testing.T) {
	testenv.Slow(t)
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		sb, mark := newSandbox(t, opts...), marker()
		s := openSession(t, sb)
		helper := helperOf(t, s)
		p, _ := startReady(t.Context(), t, s, sandbox.Shell(`(setsid sleep `+mark+` &); echo ready; sleep 300`))
		if err := syscall.Kill(helper, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		if res, err := p.Wait(); err == nil || res.ExitCode == 0 {
			t.Errorf("got %+v, %v", res, err)
		}
		if left := hostProcesses(mark); len(left) > 0 {
			t.Errorf("left running: %v", left)
		}
		wantOutput(t, sb, "next", `echo next`)
	})
}

func init() {
	roles["caller"] = func(args []string) error {
		opts := []sandbox.Option{sandbox.WithWorkspace(args[1]), sandbox.WithStateDir(args[2])}
		if args[0] == "no namespaces" {
			opts = append(opts, sandbox.Without(sandbox.Namespaces))
		}
		sb, err := sandbox.New(opts...)
		if err != nil {
			return err
		}
		defer sb.Close()
		cmd := sandbox.Shell(os.Getenv("SCRIPT"))
		cmd.Stdout = os.Stdout
		res, err := sb.Run(context.Background(), cmd)
		if err != nil {
			return err
		}
		return res.Err()
	}
	roles["ignoring caller"] = func(args []string) error {
		signal.Ignore(syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGTERM)
		return roles["caller"](args)
	}
	roles["fork until refused"] = func([]string) error {
		// Zombies count towards the ceiling, and cost almost nothing. The loop ends by
		// itself in case there is no ceiling.
		runtime.LockOSThread()
		for n := range 5000 {
			if _, err := syscall.ForkExec("/bin/true", []string{"true"}, nil); err != nil {
				_, _ = syscall.Write(1, []byte(strconv.Itoa(n)))
				syscall.Exit(0)
			}
		}
		return errors.New("never refused")
	}
}

func callerProcess(t *testing.T, role, mode, dir, stateDir, script string) *exec.Cmd {
	newSandbox(t)
	cmd := roleOnHost(role, mode, dir, stateDir)
	cmd.Env = append(cmd.Env, "SCRIPT="+script)
	return cmd
}

func TestEverythingEndsWithAKilledCaller(t *testing.T) {
	for _, m := range modes[:2] {
		t.Run(m.name, func(t *testing.T) {
			dir, stateDir, mark, mounts := t.TempDir(), t.TempDir(), marker(), hostFile("/proc/self/mountinfo")
			caller := callerProcess(t, "caller", m.name, dir, stateDir, `ls -A; (setsid sleep `+mark+` &); echo ready; sleep `+mark)
			out, _ := caller.StdoutPipe()
			if err := caller.Start(); err != nil {
				t.Fatal(err)
			}
			line, _ := bufio.NewReader(out).ReadString('\n')
			_ = caller.Process.Kill()
			_ = caller.Wait()
			if line != "ready\n" {
				t.Fatalf("first line %q", line)
			}
			eventually(t, "all inside is dead", func() bool { return len(hostProcesses(mark)) == 0 })
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				t.Errorf("in the workspace: %v", left)
			}
			if hostFile("/proc/self/mountinfo") != mounts {
				t.Error("the host's mounts changed")
			}
			newSandbox(t, sandbox.WithStateDir(stateDir))
			eventually(t, "the state directory is swept", func() bool {
				left, _ := os.ReadDir(stateDir)
				return len(left) == 0
			})
		})
	}
}

func TestIgnoredSignalsDoNotLeak(t *testing.T) {
	out, err := callerProcess(t, "ignoring caller", "", t.TempDir(), t.TempDir(), `exec grep -E '^Sig(Ign|Blk)' /proc/self/status`).Output()
	if want := "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n"; err != nil || string(out) != want {
		t.Errorf("%q, %v", out, err)
	}
}

func TestInheritedDescriptorsStayOut(t *testing.T) {
	fd, err := unix.Open(t.TempDir(), unix.O_RDONLY, 0) // without O_CLOEXEC
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	onHost(t, "/", `test -e /dev/fd/$1`, strconv.Itoa(fd))
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		wantOutput(t, newSandbox(t, opts...), "0 1 2", `for fd in $(seq 0 254); do test -e /dev/fd/$fd && printf '%s ' $fd; done; true`)
	})
}

func TestCommandOutlivesTheCallersThreads(t *testing.T) {
	testenv.Slow(t)
	sb := newSandbox(t)
	opened := make(chan *sandbox.Session)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		s, _ := sb.Open(t.Context())
		opened <- s
	}()
	wantOutput(t, <-opened, "alive", `sleep 1; echo alive`)
}

func TestFloodOfOutputCostsNoMemory(t *testing.T) {
	testenv.Slow(t)
	size := int64(2 << 30)
	if testing.Short() {
		size = 64 << 20
	}
	sb := newSandbox(t)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	res := runScript(t, sb, `head -c $1 /dev/zero`, strconv.FormatInt(size, 10))
	runtime.ReadMemStats(&after)
	if res.Err() != nil || len(res.Stdout) != 1<<20 || res.StdoutDropped != size-1<<20 {
		t.Errorf("kept %d, dropped %d: %v", len(res.Stdout), res.StdoutDropped, res.Err())
	}
	if used := after.TotalAlloc - before.TotalAlloc; used > 16<<20 {
		t.Errorf("the caller allocated %d MiB", used>>20)
	}
}

func TestDefaultProcessCeiling(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	s := openSession(t, newSandbox(t, withSelf()))
	res := runCmd(t, s, role("fork until refused"))
	if n, _ := strconv.Atoi(string(res.Stdout)); res.Err() != nil || n < 4000 || n > 4096 {
		t.Errorf("%s: %v", res.Stdout, res.Err())
	}
	wantOutput(t, s, "alive", `echo alive | cat`)
	const limit = `ulimit -Hu`
	if got := output(t, newSandbox(t, sandbox.Without(sandbox.Cgroup)), limit); got == "4096" {
		t.Errorf("without the layer the limit is still %s", got)
	}
}

func TestLongArguments(t *testing.T) {
	sb := newSandbox(t)
	args := make([]string, 50000)
	for i := range args {
		args[i] = strconv.Itoa(i)
	}
	wantOutput(t, sb, "50000", `echo $#`, args...)
	if _, err := sb.Run(t.Context(), sandbox.Command("true", strings.Repeat("x", 1<<20))); !errors.Is(err, syscall.E2BIG) {
		t.Errorf("one huge argument: %v", err)
	}
}

// onWrite is a writer that calls the function on each write.
type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestGraceInAFreshSandboxCoversChildren(t *testing.T) {
	testenv.Slow(t)
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		dir := t.TempDir()
		ctx, cancel := context.WithCancel(t.Context())
		// TERM kills the outer shell at once. Its child needs a second to clean up.
		cmd := sandbox.Shell(`sh -c 'trap "sleep 1; touch tidy; exit" TERM; (echo ready; exec sleep 300) & wait'; true`)
		cmd.Grace, cmd.Stdout = patience, onWrite(cancel)
		if _, err := newSandbox(t, append(opts, sandbox.WithWorkspace(dir))...).Run(ctx, cmd); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		if _, err := os.Stat(dir + "/tidy"); err != nil {
			t.Error(err)
		}
	})
}

func TestSlowWriterIsNoTimeout(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t) // an emulated command may really take that long
	cmd := sandbox.Command("echo")
	cmd.Timeout, cmd.Stdout = 2*time.Second, onWrite(func() { time.Sleep(2500 * time.Millisecond) })
	wantEnd(t, runCmd(t, newSandbox(t), cmd), sandbox.Exited, 0)
}

func TestTerminalOutlivesClosedStreams(t *testing.T) {
	testenv.Slow(t)
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		cmd := sandbox.Shell(`exec <&- >&- 2>&-; sleep .3; echo back >/dev/tty`)
		cmd.TTY = new(sandbox.TTY)
		res := runCmd(t, newSandbox(t, opts...), cmd)
		wantEnd(t, res, sandbox.Exited, 0)
		if string(res.Stdout) != "back\r\n" {
			t.Errorf("output %q", res.Stdout)
		}
	})
}

func TestTimeoutHoldsWhenTheHelperIsStarved(t *testing.T) {
	sb := newSandbox(t)
	needInside(t, sb, "prlimit")
	for _, r := range []sandbox.Runner{sb, openSession(t, sb)} {
		mark := marker()
		ctx, cancel := context.WithCancel(t.Context())
		// A command can do this only if the caller is not root, because then it runs as the
		// same user as its helper.
		cmd := sandbox.Shell(`prlimit --pid 1 --nofile=0 2>/dev/null; sleep ` + mark + ` & echo ready; wait`)
		cmd.Stdout = onWrite(cancel)
		if _, err := r.Run(ctx, cmd); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		eventually(t, "the child is dead", func() bool { return len(hostProcesses(mark)) == 0 })
	}
}

func TestCommandsGetTheCallersOwnFileLimit(t *testing.T) {
	for _, m := range modes[:2] {
		caller := callerProcess(t, "caller", m.name, t.TempDir(), t.TempDir(), `ulimit -Sn`)
		caller.Path, caller.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -Sn 500 && exec "$@"`, "sh"}, caller.Args...)
		if out, err := caller.Output(); err != nil || string(out) != "500\n" {
			t.Errorf("%s: %q, %v", m.name, out, err)
		}
	}
}

func TestBinaryWithCapabilitiesIsNamed(t *testing.T) {
	caller := copiedCaller(t)
	caller.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	caps := [20]byte{0: 1, 3: 2, 5: 1 << (unix.CAP_NET_BIND_SERVICE - 8)} // revision 2, effective
	if err := unix.Setxattr(caller.Path, "security.capability", caps[:], 0); err != nil {
		t.Fatal(err)
	}
	if out, _ := caller.CombinedOutput(); !strings.Contains(string(out), "file capabilities") {
		t.Errorf("got %q", out)
	}
}

func TestRootRunsAnotherUsersPrivateBinary(t *testing.T) {
	caller := copiedCaller(t)
	if err := errors.Join(os.Chown(caller.Path, 1234, 1234), os.Chmod(caller.Path, 0o700)); err != nil {
		t.Fatal(err)
	}
	if out, err := caller.CombinedOutput(); err != nil || string(out) != "ran\n" {
		t.Errorf("got %q, %v", out, err)
	}
}

// copiedCaller returns a caller whose binary is a copy, which root may change.
func copiedCaller(t *testing.T) *exec.Cmd {
	testenv.Root(t)
	dir := t.TempDir()
	onHost(t, dir, `chmod 755 . .. && cp "$1" caller`, self())
	caller := callerProcess(t, "caller", "", dir, t.TempDir(), `echo ran`)
	caller.Path = dir + "/caller"
	return caller
}
