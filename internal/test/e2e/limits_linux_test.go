package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	cgrouplayer "github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

const (
	limitsHog   = "dd if=/dev/zero of=/dev/null bs=64M count=1" // holds 64 MiB
	limitsForks = "for i in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 300 & done"
)

var limitsTight = cgroup.Limits{Memory: 32 << 20, CPUs: 2, PIDs: 8}

// limitsEachWay runs a test with and without namespaces, because a command joins its
// cgroup with different privileges in each.
func limitsEachWay(t *testing.T, test func(t *testing.T, on, off *sandbox.Sandbox)) {
	for _, m := range modes[:2] {
		t.Run(m.name, func(t *testing.T) {
			opts := append([]sandbox.Option{sandbox.WithCgroup(limitsTight)}, m.opts...)
			test(t, newSandbox(t, opts...), newSandbox(t, append(opts, sandbox.Without(sandbox.Cgroup))...))
		})
	}
}

// limitsForkCmd uses sh, which gives up at a refused fork where bash waits and retries.
func limitsForkCmd(script string) sandbox.Cmd { return sandbox.Command("sh", "-c", script) }

func wantLimits(t *testing.T, res *sandbox.Result, want ...string) {
	t.Helper()
	var got []string
	for _, d := range res.Denials {
		if d.Kind == sandbox.DeniedLimit {
			got = append(got, d.Name)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("limits reached: %q, want %q (%v)\n%s", got, want, res.Err(), res.Stderr)
	}
}

func TestLimitMemory(t *testing.T) {
	limitsEachWay(t, func(t *testing.T, on, off *sandbox.Sandbox) {
		wantEnd(t, runScript(t, off, limitsHog), sandbox.Exited, 0)
		// The shell that started the hog must be killed too, and the result must not be a
		// success.
		for _, script := range []string{limitsHog, limitsHog + "; true", limitsHog + "; sleep 300"} {
			res := runScript(t, on, script)
			wantEnd(t, res, sandbox.OutOfMemory, 137)
			wantLimits(t, res, "memory")
			if !slices.Contains(res.Layers, sandbox.Cgroup) {
				t.Errorf("layers: %v", res.Layers)
			}
		}
		wantEnd(t, runScript(t, on, "kill -KILL $$"), sandbox.Signaled, 137)
	})
}

func TestLimitMemorySparesTheSession(t *testing.T) {
	testenv.Slow(t)
	limitsEachWay(t, func(t *testing.T, on, _ *sandbox.Sandbox) {
		s := openSession(t, on)
		server := marker()
		output(t, s, `sleep "$1" &`, server)
		for range 2 {
			wantEnd(t, runScript(t, s, limitsHog+"; sleep 300"), sandbox.OutOfMemory, 137)
			next := runScript(t, s, "true")
			wantEnd(t, next, sandbox.Exited, 0)
			wantLimits(t, next)
		}
		if len(hostProcesses(server)) != 1 {
			t.Error("an earlier command's background process did not survive")
		}
	})
}

func TestLimitMemoryCountsFilesInTmp(t *testing.T) {
	const fill = "exec dd if=/dev/zero of=/tmp/big bs=4M count=16"
	wantEnd(t, runScript(t, newSandbox(t), fill), sandbox.Exited, 0)
	s := openSession(t, newSandbox(t, sandbox.WithCgroup(limitsTight)))
	wantEnd(t, runScript(t, s, fill), sandbox.OutOfMemory, 137)
	wantOutput(t, s, "freed", "rm /tmp/big && echo freed")
}

func TestLimitProcesses(t *testing.T) {
	limitsEachWay(t, func(t *testing.T, on, off *sandbox.Sandbox) {
		wantEnd(t, runCmd(t, off, limitsForkCmd(limitsForks)), sandbox.Exited, 0)
		s := openSession(t, on)
		for _, r := range []sandbox.Runner{on, s, s} {
			res := runCmd(t, r, limitsForkCmd(limitsForks))
			wantLimits(t, res, "pids")
			if res.ExitCode == 0 {
				t.Error("twelve processes fitted in eight")
			}
			next := runScript(t, r, "echo a | cat | cat")
			wantEnd(t, next, sandbox.Exited, 0)
			wantLimits(t, next)
		}
	})
}

func TestLimitCPU(t *testing.T) {
	testenv.Slow(t)
	// A busy machine can only lower the share, so this cannot fail by chance.
	sb := newSandbox(t, sandbox.WithCgroup(cgroup.Limits{CPUs: 0.1}))
	spin := limitsForkCmd("while :; do :; done")
	spin.Timeout = 2 * time.Second
	for _, r := range []sandbox.Runner{sb, openSession(t, sb)} {
		if u := runCmd(t, r, spin).Usage; u.CPUTime <= 0 || u.CPUTime > u.WallTime/4 {
			t.Errorf("a tenth of a CPU gave %v in %v", u.CPUTime, u.WallTime)
		}
	}
}

func TestLimitUsage(t *testing.T) {
	testenv.Slow(t)
	for name, limits := range map[string]cgroup.Limits{"with a cgroup": cgroup.Job, "without": {}} {
		t.Run(name, func(t *testing.T) {
			sb := newSandbox(t, sandbox.WithCgroup(limits))
			for _, r := range []sandbox.Runner{sb, openSession(t, sb)} {
				big, small := runScript(t, r, limitsHog+"; true").Usage, runScript(t, r, "true").Usage
				if big.PeakMemory < 64<<20 || big.CPUTime <= 0 || big.WallTime <= 0 {
					t.Errorf("holding 64 MiB: %+v", big)
				}
				if small.PeakMemory <= 0 || small.PeakMemory > 48<<20 {
					t.Errorf("the next command: %+v", small)
				}
			}
		})
	}
}

func TestLimitDefaultCeiling(t *testing.T) {
	testenv.Slow(t)
	sb := newSandbox(t)
	if r := sb.Report().Layer(sandbox.Cgroup); len(r.Gaps) > 0 || !strings.Contains(r.How, "4096") {
		t.Errorf("report: %+v", r)
	}
	wantRefused(t, sb, "ulimit -u 5000")
	// Without namespaces the process ceiling needs a cgroup, which not every caller has.
	bare := newSandbox(t, sandbox.Without(sandbox.Namespaces)).Report().Layer(sandbox.Cgroup)
	if bare.Enforced == slices.Contains(bare.Gaps, "there is no process ceiling") {
		t.Errorf("report without namespaces: %+v", bare)
	}

	t.Run("bites", func(t *testing.T) {
		testenv.Heavy(t)
		needInside(t, sb, "python3")
		const threads = `python3 -c '
import _thread, os, time
_thread.stack_size(1 << 18)
for _ in range(4200): _thread.start_new_thread(time.sleep, (300,))
os._exit(0)'`
		output(t, newSandbox(t, sandbox.Without(sandbox.Cgroup)), threads)
		if res := runScript(t, sb, threads); !strings.Contains(string(res.Stderr), "can't start new thread") {
			t.Errorf("4,200 threads: %v: %s", res.Err(), res.Stderr)
		}
	})
}

func TestLimitLeavesRoomForRuntimes(t *testing.T) {
	sb := newSandbox(t, sandbox.WithCgroup(cgroup.Job))
	for program, script := range map[string]string{"node": `node -e 'new WebAssembly.Memory({initial:1})'`, "java": "java -version"} {
		t.Run(program, func(t *testing.T) {
			needInside(t, sb, program)
			output(t, sb, script)
		})
	}
}

func TestLimitIsNeverDroppedInSilence(t *testing.T) {
	if _, err := sandbox.New(sandbox.WithCgroup(cgroup.Limits{Memory: 512})); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("512 bytes: %v", err)
	}
	nowhere := sandbox.WithCgroup(cgroup.Limits{Memory: 32 << 20, Parent: "/no-such-group"})
	if _, err := sandbox.New(nowhere); !errors.Is(err, sandbox.ErrUnsupported) {
		t.Errorf("a missing parent: %v", err)
	}
	sb := newSandbox(t, nowhere, sandbox.Optional(sandbox.Cgroup))
	if r := sb.Report().Layer(sandbox.Cgroup); r.Enforced || r.Cause == "" || r.Remedy == "" {
		t.Errorf("report: %+v", r)
	}
	if res := runScript(t, sb, "true"); slices.Contains(res.Layers, sandbox.Cgroup) {
		t.Errorf("layers: %v", res.Layers)
	}
}

// limitsHome is a cgroup in which a test starts callers, given as its directory in
// each hierarchy. Whatever is left in it comes from this test alone.
type limitsHome []string

func newLimitsHome(t *testing.T) limitsHome {
	t.Helper()
	roomy := cgroup.Limits{Memory: 2 << 30, CPUs: 64, PIDs: 8192}
	parent, err := cgrouplayer.Find(roomy)
	if err != nil {
		testenv.Lacks(t, "cgroup", err.Error())
	}
	g, err := parent.Create(roomy)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := g.Remove(); err != nil {
			t.Error(err)
		}
	})
	var home limitsHome
	tasks, dir := g.Join()
	for _, f := range tasks {
		home = append(home, filepath.Dir(f.Name()))
	}
	if dir != nil {
		home = append(home, g.Path())
	}
	return home
}

// enter makes cmd join the cgroup before it runs. On cgroup v2, an earlier caller
// may have enabled controllers there, and then only its leaf cgroup accepts
// processes.
func (h limitsHome) enter(cmd *exec.Cmd) *exec.Cmd {
	const script = `until [ "$1" = -- ]; do
	group=$1; shift
	if [ -d "$group/go-sandbox-caller" ]; then group=$group/go-sandbox-caller; fi
	echo $$ >"$group/cgroup.procs"
done; shift; exec "$@"`
	cmd.Path, cmd.Args = "/bin/sh", slices.Concat([]string{"sh", "-ec", script, "sh"}, h, []string{"--"}, cmd.Args)
	return cmd
}

func (h limitsHome) left() (groups []string) {
	for _, dir := range h {
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			if e.IsDir() && e.Name() != "go-sandbox-caller" {
				groups = append(groups, filepath.Join(dir, e.Name()))
			}
		}
	}
	return groups
}

// hold starts a caller that keeps a limited session busy until its input closes.
func (h limitsHome) hold(t *testing.T) *exec.Cmd {
	t.Helper()
	cmd := h.enter(roleOnHost("limits-hold"))
	_, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "ready\n" {
		t.Fatalf("the caller said %q", line)
	}
	return cmd
}

func (h limitsHome) play(t *testing.T, name string) {
	t.Helper()
	if out, err := h.enter(roleOnHost(name)).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", name, err, out)
	}
}

func init() {
	roles["limits-new"] = func([]string) error {
		sb, err := sandbox.New()
		if err != nil {
			return err
		}
		return sb.Close()
	}
	roles["limits-hold"] = func([]string) error {
		sb, err := sandbox.New(sandbox.WithCgroup(cgroup.Job))
		if err != nil {
			return err
		}
		s, err := sb.Open(context.Background())
		if err != nil {
			return err
		}
		if _, err := s.Start(context.Background(), sandbox.Command("sleep", "300")); err != nil {
			return err
		}
		fmt.Println("ready")
		_, err = io.Copy(io.Discard, os.Stdin)
		return errors.Join(err, sb.Close())
	}
	roles["limits-cancel"] = func([]string) error {
		sb, err := sandbox.New(sandbox.WithCgroup(cgroup.Job))
		if err != nil {
			return err
		}
		first, err := sb.Run(context.Background(), sandbox.Shell("true"))
		if err != nil {
			return err
		}
		for i := range time.Duration(100) {
			// The timeouts range from before the set-up until after the command has forked.
			ctx, cancel := context.WithTimeout(context.Background(), first.Usage.WallTime*i/40)
			_, err := sb.Run(ctx, sandbox.Shell("setsid sleep 300 & sleep 300"))
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) {
				return fmt.Errorf("run %d: %w", int(i), err)
			}
		}
		return sb.Close()
	}
}

func TestLimitCancelledRunsLeaveNoGroup(t *testing.T) {
	testenv.Slow(t)
	newSandbox(t)
	home := newLimitsHome(t)
	home.play(t, "limits-cancel")
	if left := home.left(); len(left) > 0 {
		t.Errorf("left: %q", left)
	}
}

func TestLimitKilledCallersGroupsAreSwept(t *testing.T) {
	newSandbox(t)
	home := newLimitsHome(t)
	home.hold(t)
	living := home.left()
	killed := home.hold(t)
	_, _ = killed.Process.Kill(), killed.Wait()
	if left := home.left(); len(living) == 0 || len(left) != 2*len(living) {
		t.Fatalf("one caller made %q, and two made %q", living, left)
	}
	home.play(t, "limits-new")
	if left := home.left(); !slices.Equal(left, living) {
		t.Errorf("left %q, want only the live caller's %q", left, living)
	}
}

// No init system delegates cgroup v1 to a user, so this test does it, and runs the
// limit tests again as that user.
func TestLimitsAsAUserWithADelegatedGroup(t *testing.T) {
	testenv.Slow(t)
	testenv.Root(t)
	testenv.Heavy(t)
	const nobody = 65534
	home := newLimitsHome(t)
	if hostFile(home[0]+"/cgroup.clone_children") == "" {
		testenv.Lacks(t, "cgroup-v1", "the controllers are on v2")
	}
	dir, err := os.MkdirTemp("", "delegated-") // t.TempDir's parent is private
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	onHost(t, dir, `cp "$1" test; owner=$2; shift 2; chown -R "$owner" . "$@"`, append([]string{self(), strconv.Itoa(nobody)}, home...)...)

	cmd := home.enter(exec.Command("./test", "-test.v", "-test.run=^TestLimit(Memory|Processes|CPU|Usage)"))
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "HOME=" + dir, testenv.StrictVar + "=namespaces,landlock"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestLimitMemory ") {
		t.Errorf("%v\n%s", err, out)
	}
}
