package e2e

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

const spin = `while :; do :; done`

func init() {
	roles["spin in threads"] = func([]string) error {
		for range 3 {
			go func() {
				for {
					runtime.Gosched()
				}
			}()
		}
		time.Sleep(patience)
		return nil
	}
}

func withLimits(cmd sandbox.Cmd, limits sandbox.Limits) sandbox.Cmd {
	cmd.Limits, cmd.Timeout = limits, patience
	return cmd
}

// eachCPUCount runs a test with each source of a command's CPU time.
func eachCPUCount(t *testing.T, test func(*testing.T, *sandbox.Sandbox)) {
	for name, opts := range map[string][]sandbox.Option{
		"cgroup":        {sandbox.WithCgroup(cgroup.Limits{PIDs: 200})},
		"proc":          {sandbox.Without(sandbox.Cgroup)},
		"no namespaces": {sandbox.Without(sandbox.Cgroup, sandbox.Namespaces)},
	} {
		t.Run(name, func(t *testing.T) { test(t, newSandbox(t, append(opts, withSelf())...)) })
	}
}

func TestCPUTimeCoversTheTree(t *testing.T) {
	testenv.Slow(t)
	const limit = 50 * time.Millisecond
	const short = `i=0; while [ $i -lt 2000 ]; do i=$((i+1)); done`
	eachCPUCount(t, func(t *testing.T, sb *sandbox.Sandbox) {
		s := openSession(t, sb)
		for name, cmd := range map[string]sandbox.Cmd{
			"threads":        role("spin in threads"),
			"children":       limitsForkCmd(`trap '' XCPU; (` + spin + `) & (` + spin + `) & wait`),
			"short children": limitsForkCmd(`while :; do (` + short + `); done`),
			"an orphan":      limitsForkCmd(`(setsid sh -c '` + spin + `' &); sleep 300`),
			"short orphans":  limitsForkCmd(`while :; do ( (` + short + `) & ) | cat; done`),
		} {
			for _, r := range []sandbox.Runner{sb, s} {
				res := runCmd(t, r, withLimits(cmd, sandbox.Limits{CPUTime: limit}))
				// RLIMIT_CPU would step in at two seconds.
				if used := res.Usage.CPUTime; res.Reason != sandbox.CPUTimeExceeded || res.ExitCode != 152 || used <= limit || used >= 2*time.Second {
					t.Errorf("%s in a %T: %v after %v of CPU\n%s", name, r, res.Err(), used, res.Stderr)
				}
			}
		}
	})
}

// The kernel adds the time of such children to no parent's.
func TestCPUTimeCoversChildrenThatNobodyWaitsFor(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const script = `
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(40):
    r, w = os.pipe()
    if os.fork() == 0:
        while time.process_time() < 0.03: pass
        os._exit(0)
    os.close(w); os.read(r, 1); os.close(r)
print("done")`
	eachCPUCount(t, func(t *testing.T, sb *sandbox.Sandbox) {
		needInside(t, sb, "python3")
		res := runCmd(t, sb, withLimits(sandbox.Command("python3", "-c", script), sandbox.Limits{CPUTime: 200 * time.Millisecond}))
		if res.Reason != sandbox.CPUTimeExceeded || len(res.Stdout) > 0 {
			t.Errorf("%v after %v of CPU, with the output %q", res.Err(), res.Usage.CPUTime, res.Stdout)
		}
	})
}

func TestCPUTimeBelongsToOneCommand(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	limits := sandbox.Limits{CPUTime: 100 * time.Millisecond}
	eachCPUCount(t, func(t *testing.T, sb *sandbox.Sandbox) {
		s := openSession(t, sb)
		waiting, _ := startReady(t.Context(), t, s, withLimits(limitsForkCmd(`trap 'exit 0' USR1; echo ready; sleep 300 & wait`), limits))

		// The limit outlasts the process that was started.
		left := marker()
		const leave = `mkfifo ~/go; sh -c 'read _ <~/go; ` + spin + `' "$0" >/dev/null 2>&1 &`
		wantEnd(t, runCmd(t, s, withLimits(sandbox.Command("sh", "-c", leave, left), limits)), sandbox.Exited, 0)
		output(t, s, `echo >~/go`)
		eventually(t, "the background process is killed", func() bool { return len(hostProcesses(left)) == 0 })

		if err := waiting.Signal(syscall.SIGUSR1); err != nil {
			t.Fatal(err)
		}
		res, _ := testbox.Wait(t, waiting)
		wantEnd(t, res, sandbox.Exited, 0)
	})
}

func TestCPUTimeOfACommandThatEndsByItself(t *testing.T) {
	sb := newSandbox(t)
	wantEnd(t, runCmd(t, sb, withLimits(sandbox.Command("true"), sandbox.Limits{CPUTime: time.Hour})), sandbox.Exited, 0)
	wantEnd(t, runCmd(t, sb, withLimits(sandbox.Command("true"), sandbox.Limits{CPUTime: time.Nanosecond})), sandbox.CPUTimeExceeded, 152)
	sleeper := withLimits(sandbox.Command("sleep", "300"), sandbox.Limits{CPUTime: time.Hour})
	sleeper.Timeout = 20 * time.Millisecond
	wantEnd(t, runCmd(t, sb, sleeper), sandbox.TimedOut, 137)
}

func TestLimitsOfEachProcess(t *testing.T) {
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		defaults := sandbox.WithCommandLimits(sandbox.Limits{Stack: 1 << 20, OpenFiles: 8})
		s := openSession(t, newSandbox(t, append(opts, defaults, sandbox.WithWorkspace(makeTree(t, nil)))...))
		res := runCmd(t, s, withLimits(limitsForkCmd(`ulimit -s; ulimit -Hs; ulimit -n; ulimit -Hn`), sandbox.Limits{Stack: 256 << 20}))
		if got, want := string(res.Stdout), "262144\n262144\n8\n8\n"; got != want {
			t.Errorf("got %q, want %q\n%s", got, want, res.Stderr)
		}
		wantOutput(t, s, "1024", "ulimit -s")
		long := sandbox.Shell("#" + strings.Repeat("x", 200<<10))
		wantEnd(t, runCmd(t, s, withLimits(long, sandbox.Limits{OpenFiles: 64})), sandbox.Exited, 0)
		if _, err := s.Run(t.Context(), long); !errors.Is(err, syscall.EMFILE) {
			t.Errorf("a long script with 8 open files: %v", err)
		}

		write := func(size int) *sandbox.Result {
			script := fmt.Sprintf(`exec head -c %d /dev/zero >f`, size)
			return runCmd(t, s, withLimits(limitsForkCmd(script), sandbox.Limits{FileSize: 5000, OpenFiles: 64}))
		}
		wantEnd(t, write(5000), sandbox.Exited, 0)
		wantEnd(t, write(5001), sandbox.OutputExceeded, 153)
	})
}

func TestBadCommandLimits(t *testing.T) {
	sb := newSandbox(t)
	for _, limits := range []sandbox.Limits{{CPUTime: -1}, {Stack: 100}, {FileSize: -1}, {OpenFiles: 2}, {Output: -1}} {
		if res, err := sb.Run(t.Context(), withLimits(sandbox.Command("true"), limits)); res != nil || err == nil {
			t.Errorf("%+v: got %v, %v", limits, res, err)
		}
		if _, err := sandbox.New(sandbox.WithCommandLimits(limits)); err == nil {
			t.Errorf("WithCommandLimits(%+v) was accepted", limits)
		}
	}
	if _, err := sb.Run(t.Context(), withLimits(sandbox.Command("true"), sandbox.Limits{OpenFiles: 1 << 40})); !errors.Is(err, syscall.EPERM) {
		t.Errorf("above the hard limit: got %v, want EPERM", err)
	}
}

func TestOOMKillOneSparesTheShell(t *testing.T) {
	limits := limitsTight
	limits.OOMKillOne = true
	sb := newSandbox(t, sandbox.WithCgroup(limits))
	for _, r := range []sandbox.Runner{sb, openSession(t, sb)} {
		res := runScript(t, r, limitsHog+"; echo $?; sleep 0.05; echo alive")
		wantEnd(t, res, sandbox.Exited, 0)
		wantLimits(t, res, "memory")
		if string(res.Stdout) != "137\nalive\n" {
			t.Errorf("the shell printed %q", res.Stdout)
		}
		wantEnd(t, runScript(t, r, "exec "+limitsHog), sandbox.OutOfMemory, 137)
	}

	// A later kill is not blamed on memory.
	p, _ := startReady(t.Context(), t, openSession(t, sb), sandbox.Shell(limitsHog+"; echo ready; sleep 300"))
	if err := p.Kill(); err != nil {
		t.Fatal(err)
	}
	res, _ := testbox.Wait(t, p)
	wantEnd(t, res, sandbox.Signaled, 137)
}

func TestCPUSet(t *testing.T) {
	for _, limits := range []cgroup.Limits{{CPUSet: "a"}, {CPUSet: "3-1"}, {CPUSet: "0,"}, {CPUSet: "-1"}, {OOMKillOne: true}} {
		if _, err := sandbox.New(sandbox.WithCgroup(limits)); err == nil || errors.Is(err, sandbox.ErrUnsupported) {
			t.Errorf("%+v: got %v, want an error in the option", limits, err)
		}
	}
	var own unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getpid(), &own); err != nil {
		t.Fatal(err)
	}
	last := 1023
	for !own.IsSet(last) {
		last--
	}
	sb := newSandbox(t, sandbox.WithCgroup(cgroup.Limits{CPUSet: " " + strconv.Itoa(last)}))
	needInside(t, sb, "taskset")
	for _, r := range []sandbox.Runner{sb, openSession(t, sb)} {
		got := output(t, r, `taskset -c "0-$1" grep Cpus_allowed_list /proc/self/status`, strconv.Itoa(last))
		if !strings.HasSuffix(got, "\t"+strconv.Itoa(last)) {
			t.Errorf("after asking for every processor: %q, want only %d", got, last)
		}
	}
	if _, err := sandbox.New(sandbox.WithCgroup(cgroup.Limits{CPUSet: "0,60000"})); !errors.Is(err, sandbox.ErrUnsupported) {
		t.Errorf("a processor that the host lacks: got %v", err)
	}
}

func TestFullTmpIsADenial(t *testing.T) {
	const fill = "head -c 3000000 /dev/zero >/tmp/f"
	sb := newSandbox(t, sandbox.WithDiskLimit(1<<20))
	for script, want := range map[string][]string{
		fill:                          {"disk"},
		fill + " 2>&-; true":          {"disk"},
		fill + " 2>&-; kill -KILL $$": {"disk"},
		fill + "; rm /tmp/f":          {"disk"},
		"echo >/tmp/f; false":         nil,
		"echo >/dev/full":             nil,
	} {
		t.Run(script, func(t *testing.T) {
			wantLimits(t, runScript(t, sb, script), want...)
			wantLimits(t, runScript(t, openSession(t, sb), script), want...)
		})
	}
}
