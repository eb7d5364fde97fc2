package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	cgrouplayer "github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// soakVar set to "full" gives the soak its full size, as `make soak` does.
const soakVar = "SANDBOX_SOAK"

func soakSize(short, full int) int {
	if os.Getenv(soakVar) == "full" {
		return full
	}
	return short
}

// TestSoak counts descriptors, goroutines, children and mounts. It runs in a process
// of its own, so that other tests do not disturb the counts.
func TestSoak(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	newSandbox(t, sandbox.WithWorkspace(t.TempDir(), rootfs.CopyOnWrite()))
	work := makeTree(t, map[string]string{".env": "", ".git/config": ""})
	cmd := roleOnHost("soak", work, t.TempDir())
	var home limitsHome
	if _, err := cgrouplayer.Find(soakLimits); err == nil {
		home = newLimitsHome(t)
		cmd = home.enter(cmd)
	}
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	if err != nil {
		t.Error(err)
	}
	if left := home.left(); len(left) > 0 {
		t.Errorf("cgroups left: %q", left)
	}
}

var soakLimits = cgroup.Limits{Memory: 256 << 20, CPUs: 1, PIDs: 64}

func init() {
	roles["soak"] = func(args []string) error {
		s := &soak{work: args[0], state: args[1]}
		defer time.AfterFunc(time.Duration(soakSize(8, 40))*time.Minute, func() {
			debug.SetTraceback("all")
			panic("the soak hangs")
		}).Stop()
		// This first round triggers what a process sets up lazily and then keeps.
		if err := s.manyRuns(64); err != nil {
			return err
		}
		start := s.stableCensus()
		for _, phase := range []struct {
			name  string
			count int
			run   func(int) error
		}{
			{"runs, 64 at a time", soakSize(400, 10000), s.manyRuns},
			{"open sessions", soakSize(50, 500), s.manySessions},
			{"closes racing with runs", soakSize(20, 300), s.racingCloses},
			{"killed helpers", soakSize(30, 500), s.killedHelpers},
			{"killed callers", soakSize(10, 200), s.killedCallers},
		} {
			if err := phase.run(phase.count); err != nil {
				return fmt.Errorf("%s: %w", phase.name, err)
			}
			if err := s.returnTo(start); err != nil {
				return fmt.Errorf("after %s: %w", phase.name, err)
			}
			fmt.Printf("%d %s: back at %+v\n", phase.count, phase.name, start)
		}
		return nil
	}
}

type soak struct{ work, state string }

type census struct{ Descriptors, Goroutines, Children, Mounts, StateDirs int }

func (s *soak) census() census {
	fds, _ := os.ReadDir("/proc/self/fd")
	dirs, _ := os.ReadDir(s.state)
	return census{len(fds), runtime.NumGoroutine(), len(children()), strings.Count(hostFile("/proc/self/mountinfo"), "\n"), len(dirs)}
}

func (s *soak) stableCensus() census {
	for {
		before := s.census()
		time.Sleep(300 * time.Millisecond)
		if s.census() == before {
			return before
		}
	}
}

// returnTo waits until the census equals want. The garbage collector is off
// meanwhile, so a descriptor that only a finalizer would close counts as a leak.
func (s *soak) returnTo(want census) error {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for deadline := time.Now().Add(time.Minute); s.census() != want; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			_ = pprof.Lookup("goroutine").WriteTo(os.Stdout, 1)
			return fmt.Errorf("%+v, want %+v", s.census(), want)
		}
	}
	return nil
}

// children lists this process's children, zombies included.
func children() (pids []int) {
	names, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, name := range names {
		stat := hostFile(name)
		if f := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(f) > 1 && f[1] == strconv.Itoa(os.Getpid()) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(name)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func coin() bool { return rand.N(2) == 0 }

// random returns a sandbox with a random choice of layers.
func (s *soak) random() (*sandbox.Sandbox, error) {
	opts := options{sandbox.WithStateDir(s.state), sandbox.Optional(sandbox.Cgroup, sandbox.Egress), sandbox.WithPool(rand.N(3))}
	namespaces, egressOK := rand.N(4) > 0, true
	for _, l := range []sandbox.Layer{sandbox.Landlock, sandbox.Seccomp} {
		if rand.N(4) == 0 {
			opts, egressOK = append(opts, sandbox.Without(l)), namespaces
		}
	}
	if !namespaces {
		opts = append(opts, sandbox.Without(sandbox.Namespaces))
	}
	if namespaces && coin() {
		opts = append(opts, sandbox.WithWorkspace(s.work, rootfs.CopyOnWrite()), sandbox.WithDiskLimit(1<<30))
	} else if coin() {
		opts = append(opts, sandbox.WithWorkspace(s.work))
	}
	if coin() {
		opts = append(opts, sandbox.WithCgroup(soakLimits))
	}
	if egressOK && coin() {
		opts = append(opts, sandbox.WithEgressPolicy(egress.Policy{Allow: []string{"a.test"}}))
	}
	return sandbox.New(opts...)
}

func (s *soak) several(n int) (all []*sandbox.Sandbox, closeAll func() error, err error) {
	closeAll = func() (err error) {
		for _, sb := range all {
			err = errors.Join(err, sb.Close())
		}
		return err
	}
	for range n {
		sb, err := s.random()
		if err != nil {
			return nil, nil, errors.Join(err, closeAll())
		}
		all = append(all, sb)
	}
	return all, closeAll, nil
}

// inParallel does n jobs, 64 at a time, until one fails.
func inParallel(n int, job func(i int) error) error {
	var next atomic.Int64
	var workers sync.WaitGroup
	errs := make([]error, 64)
	for w := range errs {
		workers.Go(func() {
			for i := int(next.Add(1)); i <= n && errs[w] == nil; i = int(next.Add(1)) {
				errs[w] = job(i - 1)
			}
		})
	}
	workers.Wait()
	return errors.Join(errs...)
}

// echo runs a command whose right result is known from i.
func echo(r sandbox.Runner, i int) error {
	cmd := sandbox.Command("sh", "-c", `sleep 300 & read -r n; echo "$n"; echo "e$n" >&2; exit $((n % 100))`)
	cmd.Stdin = strings.NewReader(fmt.Sprintln(i))
	res, err := r.Run(context.Background(), cmd)
	if err != nil {
		return err
	}
	if res.Reason != sandbox.Exited || res.ExitCode != i%100 || string(res.Stdout) != fmt.Sprintln(i) || string(res.Stderr) != fmt.Sprintf("e%d\n", i) {
		return fmt.Errorf("%w for %d: %+v", errWrongResult, i, res)
	}
	return nil
}

var errWrongResult = errors.New("wrong result")

func endless() sandbox.Cmd { return sandbox.Command("sh", "-c", "setsid sleep 300 & sleep 300") }

func oneRun(r sandbox.Runner, i int) error {
	switch soon := time.Millisecond + rand.N(200*time.Millisecond); rand.N(4) {
	case 0:
		ctx, cancel := context.WithTimeout(context.Background(), soon)
		defer cancel()
		if res, err := r.Run(ctx, endless()); !errors.Is(err, context.DeadlineExceeded) || res != nil && (res.Reason != sandbox.Canceled || res.ExitCode == 0) {
			return errors.Join(fmt.Errorf("cancel: %+v", res), err)
		}
	case 1:
		cmd := endless()
		cmd.Timeout, cmd.Grace = soon, rand.N[time.Duration](2)*soon
		if res, err := r.Run(context.Background(), cmd); err != nil || res.Reason != sandbox.TimedOut || res.ExitCode == 0 {
			return errors.Join(fmt.Errorf("timeout: %+v", res), err)
		}
	default:
		return echo(r, i)
	}
	return nil
}

func (s *soak) manyRuns(n int) error {
	const batch = 1000 // for each set of policies
	for ; n > 0; n -= batch {
		all, closeAll, err := s.several(24)
		if err != nil {
			return err
		}
		err = inParallel(min(n, batch), func(i int) error { return oneRun(all[i%len(all)], i) })
		err = errors.Join(err, closeAll())
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *soak) manySessions(n int) error {
	all, closeAll, err := s.several(10)
	if err != nil {
		return err
	}
	sessions := make([]*sandbox.Session, n)
	err = inParallel(n, func(i int) (err error) {
		sessions[i], err = all[i%len(all)].Open(context.Background())
		return err
	})
	for round := 0; round < 2 && err == nil; round++ {
		err = inParallel(n, func(i int) error { return oneRun(sessions[i], i) })
	}
	return errors.Join(err, closeAll())
}

// disturbed runs commands while disturb acts on their sandbox. Each command must
// give the right result, or an error that allowed accepts.
func (s *soak) disturbed(n int, allowed func(error) bool, disturb func(*sandbox.Sandbox, *sandbox.Session), after func(*sandbox.Sandbox) error) error {
	for range n {
		sb, err := s.random()
		if err != nil {
			return err
		}
		session, err := sb.Open(context.Background())
		if err != nil {
			return err
		}
		err = inParallel(9, func(i int) error {
			time.Sleep(rand.N(20 * time.Millisecond))
			if i == 0 {
				disturb(sb, session)
			} else if err := echo([]sandbox.Runner{sb, session}[i%2], i); err != nil && !allowed(err) {
				return err
			}
			return nil
		})
		err = errors.Join(err, after(sb), sb.Close())
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *soak) racingCloses(n int) error {
	return s.disturbed(n,
		func(err error) bool { return errors.Is(err, sandbox.ErrClosed) },
		func(sb *sandbox.Sandbox, session *sandbox.Session) {
			if coin() {
				_ = session.Close()
			}
			_ = sb.Close()
		},
		func(*sandbox.Sandbox) error { return nil })
}

func (s *soak) killedHelpers(n int) error {
	return s.disturbed(n,
		func(err error) bool { return !errors.Is(err, errWrongResult) },
		func(*sandbox.Sandbox, *sandbox.Session) {
			for _, pid := range children() {
				// The process is checked after its pidfd is opened, in case its id was reused.
				p, _ := os.FindProcess(pid)
				status := hostFile(fmt.Sprintf("/proc/%d/status", pid))
				if coin() && strings.Contains(status, fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())) &&
					strings.Contains(hostFile(fmt.Sprintf("/proc/%d/cmdline", pid)), "helper") {
					_ = p.Signal(syscall.SIGKILL)
				}
				_ = p.Release()
			}
		},
		func(sb *sandbox.Sandbox) error {
			time.Sleep(50 * time.Millisecond) // lets the kill of a pooled helper take effect
			return echo(sb, 7)
		})
}

func (s *soak) killedCallers(n int) error {
	mark := marker()
	for i := range n {
		caller := roleOnHost("caller", modes[i%2].name, s.work, s.state)
		caller.Env = append(caller.Env, "SCRIPT=setsid sleep "+mark+" & sleep "+mark)
		if err := caller.Start(); err != nil {
			return err
		}
		time.Sleep(rand.N(60 * time.Millisecond))
		_, _ = caller.Process.Kill(), caller.Wait()
	}
	for len(hostProcesses(mark)) > 0 {
		time.Sleep(10 * time.Millisecond)
	}
	// The next process to open a sandbox must remove what the killed callers left.
	next := roleOnHost("caller", "", s.work, s.state)
	next.Env = append(next.Env, "SCRIPT=true")
	return next.Run()
}
