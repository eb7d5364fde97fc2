package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/internal/helper/wire"
)

func init() {
	suites["start"] = benchStart
	suites["rate"] = benchRate
	suites["pool"] = benchPool
	suites["heap"] = benchHeap
	suites["limits"] = benchLimits
	suites["output"] = benchOutput
	suites["idle"] = benchIdle
}

// benchStart times a fresh sandbox in the set-ups that people use.
func benchStart() error {
	var f fixtures
	defer f.close()
	const (
		tools  = "fresh Run, git workspace and toolchains"
		shared = "fresh Run, no namespaces"
	)
	t, err := f.race(*rounds,
		osExec(),
		bubblewrap(),
		f.fresh("fresh Run"),
		f.fresh(tools, sandbox.WithWorkspace(f.repository()), sandbox.WithToolchains()),
		f.fresh(shared, sandbox.Without(sandbox.Namespaces)),
		wrapping("Wrap", f.sandbox()),
	)
	if err != nil {
		return err
	}
	t.ratio("fresh Run", "bubblewrap", 0.6)
	t.ratio(tools, "bubblewrap", 0.85)
	t.ratio(shared, "bubblewrap", 0.6)
	t.ratio("Wrap", "bubblewrap", 1)
	return nil
}

// benchRate keeps the machine busy with fresh sandboxes. Each timed batch has a Sandbox of its
// own, whose Close waits for the clean-up that Run leaves to the background.
func benchRate() error {
	const workers, each = 4, 50
	batch := func(c contender) error {
		errs := make([]error, workers)
		var running sync.WaitGroup
		for w := range workers {
			running.Go(func() {
				for i := 0; i < each && errs[w] == nil; i++ {
					errs[w] = c.run()
				}
			})
		}
		running.Wait()
		return errors.Join(errs...)
	}
	const ours, peer = "200 fresh Runs, four at a time", "200 of bubblewrap, four at a time"
	t, err := race(15,
		contender{peer, func() error { return batch(bubblewrap()) }},
		contender{ours, func() error {
			sb, err := sandbox.New()
			if err != nil {
				return err
			}
			return errors.Join(batch(running("", sb, sandbox.Command(program))), sb.Close())
		}},
	)
	if err != nil {
		return err
	}
	t.throughput(ours, peer, 1.3)
	return nil
}

// benchPool times the starts that find a sandbox ready.
func benchPool() error {
	var f fixtures
	defer f.close()
	t, err := f.race(*rounds,
		osExec(),
		f.fresh("pooled Run", sandbox.WithPool(2)),
		f.fresh("pooled Run, workspace", sandbox.WithPool(2), sandbox.WithWorkspace(f.dir())),
		running("Session.Run", f.session(), sandbox.Command(program)),
		running("Session.Run, observer", f.session(sandbox.WithObserver(func(sandbox.Event) {})), sandbox.Command(program)),
	)
	if err != nil {
		return err
	}
	t.ratio("pooled Run", "os/exec", 1.5)
	t.ratio("pooled Run, workspace", "os/exec", 2.5)
	t.ratio("Session.Run", "os/exec", 1.3)
	t.ratio("Session.Run, observer", "Session.Run", 1.05)
	return nil
}

func benchHeap() error {
	var f fixtures
	defer f.close()
	defer debug.FreeOSMemory()
	heap := make([]byte, 2<<30)
	for i := 0; i < len(heap); i += 4096 {
		heap[i] = 1
	}
	defer runtime.KeepAlive(heap)
	t, err := f.race(*rounds, bubblewrap(), f.fresh("fresh Run, 2 GiB heap"))
	if err != nil {
		return err
	}
	t.ratio("fresh Run, 2 GiB heap", "bubblewrap", 0.6)
	return nil
}

func benchLimits() error {
	var f fixtures
	defer f.close()
	limits := sandbox.WithCgroup(cgroup.Limits{Memory: 512 << 20, CPUs: 1.5, PIDs: 256})
	t, err := f.race(*rounds, osExec(), f.fresh("fresh Run"), f.fresh("with limits", limits))
	if err != nil {
		return err
	}
	t.added("with limits", "fresh Run", "os/exec", 1.5)
	return nil
}

// sink is a writer that os/exec cannot splice into or see through.
type sink struct{}

func (sink) Write(p []byte) (int, error) { return len(p), nil }

func benchOutput() error {
	var f fixtures
	defer f.close()
	args := []string{"head", "-c", "1G", "/dev/zero"}
	t, err := f.race(7,
		contender{"os/exec, 1 GiB", func() error {
			cmd := exec.Command(args[0], args[1:]...)
			cmd.Stdout = sink{}
			return cmd.Run()
		}},
		running("Run, 1 GiB", f.sandbox(), sandbox.Cmd{Args: args, Stdout: sink{}}),
	)
	if err != nil {
		return err
	}
	t.throughput("Run, 1 GiB", "os/exec, 1 GiB", 0.9)
	return nil
}

func benchIdle() error {
	var f fixtures
	defer f.close()
	s := f.session()
	if f.err != nil {
		return f.err
	}
	for range 100 {
		if err := running("", s, sandbox.Command(program)).run(); err != nil {
			return err
		}
	}
	anonymous := map[string]float64{} // by argv[0]
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if procField(dir+"/status", "PPid") == float64(os.Getpid()) {
			args, _ := os.ReadFile(dir + "/cmdline")
			anonymous[strings.TrimRight(string(args), "\x00")] = procField(dir+"/status", "RssAnon") / 1024
		}
	}
	for _, name := range []string{wire.ArgHelper, wire.ArgForker} {
		if anonymous[name] == 0 {
			return fmt.Errorf("found no %s", name)
		}
		atMost("MiB of anonymous memory in an idle Session's "+name+", after 100 commands", anonymous[name], 2)
	}
	return nil
}
