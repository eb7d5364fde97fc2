package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	cgrouplayer "github.com/sandbox/sandbox/internal/layer/cgroup"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// soakVar is the number of commands that a full soak runs at least. `make soak` sets it.
const soakVar = "SANDBOX_SOAK"

func soakSize(short, full int) int {
	if os.Getenv(soakVar) != "" {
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
	base := filepath.Join(it.TempDir(t), "base.tar")
	it.Must(t, os.WriteFile(base, it.Tar(t, append([]it.Entry{it.Dir("bin"), it.Dir("etc")}, it.Busybox(t)...)...), 0o644))
	cmd := roleOnHost("soak", work, t.TempDir(), base)
	var home limitsHome
	if _, err := cgrouplayer.Find(soakLimits); err == nil {
		home = newLimitsHome(t)
		cmd = home.enter(cmd)
	}
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	if err := cmd.Run(); err != nil {
		t.Error(err)
	}
	if left := home.left(); len(left) > 0 {
		t.Errorf("cgroups left: %q", left)
	}
}

var soakLimits = cgroup.Limits{Memory: 256 << 20, CPUs: 1, PIDs: 64}

func init() {
	roles["soak"] = func(args []string) error {
		s := &soak{work: args[0], state: args[1], base: args[2]}
		const longestPhase = 8 * time.Minute
		watchdog := time.AfterFunc(longestPhase, func() {
			debug.SetTraceback("all")
			panic("the soak hangs")
		})
		// This first round triggers what a process sets up lazily and then keeps.
		if err := errors.Join(s.manyRuns(64), s.jobs(len(soakJobs))); err != nil {
			return err
		}
		start := s.stableCensus()
		goal, _ := strconv.ParseInt(os.Getenv(soakVar), 10, 64)
		for again := true; again; again = s.commands.Load() < goal {
			for _, phase := range s.phases() {
				watchdog.Reset(longestPhase)
				if err := phase.run(phase.count); err != nil {
					return fmt.Errorf("%s: %w", phase.name, err)
				}
				if err := s.returnTo(start); err != nil {
					return fmt.Errorf("after %s: %w", phase.name, err)
				}
				fmt.Printf("%d %s: back at %+v, after %d commands\n", phase.count, phase.name, start, s.commands.Load())
			}
		}
		fmt.Printf("kills failed %d calls of the jobs\n", s.failures.Load())
		return nil
	}
}

type soak struct {
	work, state string
	base        string // an archive of a busybox image
	commands    atomic.Int64
	failures    atomic.Int64
	spared      atomic.Int64 // how many jobs need the kills to pause
}

type soakPhase struct {
	name  string
	count int
	run   func(int) error
}

func (s *soak) phases() []soakPhase {
	return []soakPhase{
		{"runs, 64 at a time", soakSize(300, 10000), s.manyRuns},
		{"open sessions", soakSize(50, 500), s.manySessions},
		{"jobs", soakSize(8, 200), s.jobs},
		{"jobs under kills", soakSize(8, 200), s.jobsUnderKills},
		{"closes racing with runs", soakSize(20, 150), s.racingCloses},
		{"killed helpers", soakSize(20, 200), s.killedHelpers},
		{"killed callers", soakSize(10, 100), s.killedCallers},
	}
}

// counted has a sandbox count the commands that start.
func (s *soak) counted() sandbox.Option {
	return sandbox.WithObserver(func(e sandbox.Event) {
		if e.Kind == sandbox.EventStart {
			s.commands.Add(1)
		}
	})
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
	if rand.N(8) == 0 {
		opts = append(opts, sandbox.WithToolchains())
	}
	if coin() {
		opts = append(opts, sandbox.WithCgroup(soakLimits))
	}
	if egressOK && coin() {
		opts = append(opts, sandbox.WithEgressPolicy(egress.Policy{Allow: []string{"a.test"}}))
	}
	return sandbox.New(append(opts, s.counted())...)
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

// inParallel does n jobs, width at a time, until one fails.
func inParallel(width, n int, job func(i int) error) error {
	var next atomic.Int64
	var workers sync.WaitGroup
	errs := make([]error, width)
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
