package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
)

func init() {
	suites["start"] = benchStart
	suites["heap"] = benchHeap
	suites["limits"] = benchLimits
	suites["output"] = benchOutput
	suites["idle"] = benchIdle
}

func benchStart() error {
	var f fixtures
	defer f.close()
	workspace := sandbox.WithWorkspace(f.dir())
	t, err := f.race(*rounds,
		osExec(),
		contender{"os/exec, output discarded", func() error { return exec.Command(program).Run() }},
		bubblewrap(),
		f.fresh("fresh Run"),
		f.fresh("fresh Run, workspace", workspace),
		f.fresh("fresh Run, no namespaces", sandbox.Without(sandbox.Namespaces)),
		f.fresh("pooled Run", sandbox.WithPool(2)),
		f.fresh("pooled Run, workspace", sandbox.WithPool(2), workspace),
		running("Session.Run", f.session(), sandbox.Command(program)),
		running("Session.Run, observer", f.session(sandbox.WithObserver(func(sandbox.Event) {})), sandbox.Command(program)),
	)
	if err != nil {
		return err
	}
	t.ratio("fresh Run", "bubblewrap", 1)
	t.ratio("fresh Run", "bubblewrap", 0.7)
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
	t.ratio("fresh Run, 2 GiB heap", "bubblewrap", 1)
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
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, name := range statuses {
		status, _ := os.ReadFile(name)
		if !strings.Contains(string(status), "\nPPid:\t"+strconv.Itoa(os.Getpid())+"\n") {
			continue
		}
		var kib float64
		_, anon, _ := strings.Cut(string(status), "RssAnon:")
		if _, err := fmt.Sscan(anon, &kib); err != nil {
			return err
		}
		atMost("MiB of anonymous memory in the helper of an idle Session, after 100 commands", kib/1024, 2)
		return nil
	}
	return fmt.Errorf("found no helper")
}
