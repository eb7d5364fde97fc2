package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/contrib/temporal"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
)

func TestOnARealServer(t *testing.T) {
	c := startCluster(t)
	t.Run("a worker is killed", c.testKilledWorker)
	t.Run("a worker is stopped", c.testStoppedWorker)
	t.Run("outcomes", c.testOutcomes)
	t.Run("more output than a payload holds", c.testLargeOutput)
	t.Run("cancel", c.testCancel)
	t.Run("the worker's timeout", c.testWorkersTimeout)
	t.Run("resubmit", c.testResubmit)
	t.Run("from another workflow", c.testOwnWorkflow)
	t.Run("a harness's task", c.testHarness)
}

func script(text string) temporal.Job { return temporal.Job{Args: []string{"sh", "-c", text}} }

// submit starts a batch, and returns a function that waits for it.
func (c cluster) submit(ctx context.Context, t *testing.T, jobs ...temporal.Job) func() ([]temporal.Result, error) {
	var results []temporal.Result
	done := make(chan error, 1)
	go func() {
		var err error
		results, err = temporal.Submit(ctx, c, temporal.Batch{ID: t.Name(), Queue: t.Name(), Jobs: jobs})
		done <- err
	}()
	return func() ([]temporal.Result, error) {
		err := <-done
		return results, err
	}
}

func (c cluster) results(t *testing.T, jobs ...temporal.Job) []temporal.Result {
	t.Helper()
	results, err := c.submit(patient(t), t, jobs...)()
	if err != nil || len(results) != len(jobs) {
		t.Fatalf("%d results of %d: %v", len(results), len(jobs), err)
	}
	return results
}

func (c cluster) testKilledWorker(t *testing.T) {
	victim, survivor := c.startWorker(t), c.startWorker(t)
	jobs := make([]temporal.Job, 200)
	for i := range jobs {
		jobs[i] = script(fmt.Sprintf("sleep $MARK & sleep 0.2; echo $((%d * %d)) $MARK", i, i))
		jobs[i].HeartbeatTimeout = 5 * time.Second
	}
	wait := c.submit(patient(t), t, jobs...)

	seen := map[string]bool{}
	eventually(t, "the victim has begun 15 jobs", func() bool {
		for _, pid := range victim.sleepers() {
			seen[pid] = true
		}
		return len(seen) >= 15
	})
	// Frozen, it cannot close a sandbox, so the kill is sure to orphan some.
	eventually(t, "the victim is caught with open sandboxes", func() bool {
		_ = victim.Signal(syscall.SIGCONT)
		time.Sleep(50 * time.Millisecond)
		_ = victim.Signal(syscall.SIGSTOP)
		time.Sleep(50 * time.Millisecond)
		return len(victim.sleepers()) > 0
	})
	if err := victim.Kill(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the victim's sandboxes are gone", func() bool { return len(victim.sleepers()) == 0 })

	results, err := wait()
	if err != nil || len(results) != len(jobs) {
		t.Fatalf("%d results: %v", len(results), err)
	}
	by, retried := map[string]int{}, 0
	for i, res := range results {
		square, mark, _ := strings.Cut(strings.TrimSpace(string(res.Stdout)), " ")
		if square != fmt.Sprint(i*i) || res.ExitCode != 0 || !slices.Contains(res.Layers, sandbox.Namespaces) {
			t.Errorf("job %d: %+v", i, res)
		}
		if by[mark]++; res.Attempt > 1 {
			retried++
		}
	}
	t.Logf("%d results from the victim, %d from the survivor, %d retried", by[victim.mark], by[survivor.mark], retried)
	if by[victim.mark] == 0 || by[survivor.mark] == 0 || retried == 0 {
		t.Error("the kill did not come midway")
	}
}

func (c cluster) testStoppedWorker(t *testing.T) {
	first := c.startWorker(t, "-drain", "0s")
	job := script(`[ $MARK != "$(cat first)" ] || sleep $MARK`)
	job.Files, job.HeartbeatTimeout = map[string][]byte{"first": []byte(first.mark)}, 5*time.Second
	wait := c.submit(patient(t), t, job)
	eventually(t, "the job runs", func() bool { return len(first.sleepers()) > 0 })
	_ = first.Signal(syscall.SIGTERM)
	eventually(t, "the job is gone", func() bool { return len(first.sleepers()) == 0 })
	c.startWorker(t)
	// Being killed by its own worker's shutdown must not pass for the job's result.
	if results, err := wait(); err != nil || results[0].ExitCode != 0 || results[0].Attempt < 2 {
		t.Errorf("%+v, %v", results, err)
	}
}

func (c cluster) testOutcomes(t *testing.T) {
	c.startWorker(t)
	secret := t.TempDir() + "/secret"
	if err := os.WriteFile(secret, []byte("s3cret"), 0o644); err != nil {
		t.Fatal(err)
	}
	rows := []struct {
		job  temporal.Job
		want string
	}{
		{script("echo out; exit 3"), `3 exited "out\n" 0`},
		{temporal.Job{Args: []string{"cat", secret}}, `1 exited "" 0`},
		{temporal.Job{Args: []string{"sleep", "300"}, Timeout: 100 * time.Millisecond}, `137 timed_out "" 0`},
		{temporal.Job{Args: []string{"sleep", "4"}, HeartbeatTimeout: 3 * time.Second}, `0 exited "" 0`},
		{temporal.Job{Args: []string{"echo", "abcdefg"}, OutputLimit: 4}, `0 exited "abg\n" 4`},
		{temporal.Job{
			Args: []string{"bin/tool"}, Env: []string{"A=1"}, Stdin: []byte("\xff"),
			Files: map[string][]byte{"bin/tool": []byte("#!/bin/sh\necho $A; cat")},
		}, `0 exited "1\n\xff" 0`},
		{temporal.Job{Args: []string{"no-such-program"}}, `125  "" 0`},
		{temporal.Job{Args: []string{"true"}, Files: map[string][]byte{"a": nil, "a/b": nil}}, `125  "" 0`},
	}
	var jobs []temporal.Job
	for _, row := range rows {
		jobs = append(jobs, row.job)
	}
	for i, res := range c.results(t, jobs...) {
		got := fmt.Sprintf("%d %s %q %d", res.ExitCode, res.Reason, res.Stdout, res.StdoutDropped)
		if got != rows[i].want || res.Attempt != 1 || (res.Error != "") != (res.ExitCode == 125) {
			t.Errorf("%q: got %s at attempt %d (%s), want %s", jobs[i].Args, got, res.Attempt, res.Error, rows[i].want)
		}
	}
}

func (c cluster) testWorkersTimeout(t *testing.T) {
	file := t.TempDir() + "/policy.toml"
	if err := os.WriteFile(file, []byte("version = 1\nlimits.timeout = '100ms'\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	c.startWorker(t, "-policy", file)
	res := c.results(t, temporal.Job{Args: []string{"sleep", "20"}, Timeout: time.Hour})[0]
	if res.Reason != sandbox.TimedOut {
		t.Errorf("a job outlasted the policy: %+v", res)
	}
}

func (c cluster) testLargeOutput(t *testing.T) {
	c.startWorker(t)
	job := script("head -c 3000000 /dev/zero; head -c 3000000 /dev/zero >&2")
	job.OutputLimit, job.Stdin = 512<<10, make([]byte, 1<<20)
	for _, res := range c.results(t, job, job, job) {
		if len(res.Stdout) != job.OutputLimit || int(res.StderrDropped) != 3000000-job.OutputLimit {
			t.Errorf("%d bytes kept and %d dropped (%s)", len(res.Stdout), res.StderrDropped, res.Error)
		}
	}
}

func (c cluster) testCancel(t *testing.T) {
	node := c.startWorker(t)
	ctx, cancel := context.WithCancel(patient(t))
	wait := c.submit(ctx, t, slices.Repeat([]temporal.Job{script("sleep $MARK")}, 6)...)
	eventually(t, "the slots are full", func() bool { return len(node.sleepers()) == 4 })
	cancel()
	if _, err := wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("Submit: %v", err)
	}
	eventually(t, "the commands are killed", func() bool { return len(node.sleepers()) == 0 })
	if c.results(t, script("true")); len(node.sleepers()) > 0 {
		t.Error("a cancelled job was started")
	}
}

func (c cluster) testResubmit(t *testing.T) {
	c.startWorker(t)
	output := func(text string) string { return string(c.results(t, script(text))[0].Stdout) }
	const random = "cat /proc/sys/kernel/random/uuid"
	if first, again := output(random), output(random); first == "" || first != again {
		t.Errorf("the same batch ran twice: %q and %q", first, again)
	}
	if got := output("echo other"); got != "other\n" {
		t.Errorf("other jobs under the same ID gave %q", got)
	}
}

func (c cluster) testOwnWorkflow(t *testing.T) {
	c.startWorker(t)
	w := worker.New(c.Client, "own", worker.Options{})
	w.RegisterWorkflowWithOptions(func(ctx workflow.Context) (res temporal.Result, err error) {
		ctx = workflow.WithTaskQueue(ctx, t.Name())
		err = temporal.Execute(ctx, script("echo inside")).Get(ctx, &res)
		return res, err
	}, workflow.RegisterOptions{Name: "Own"})
	if err := w.Start(); err != nil {
		t.Fatal(err)
	}
	defer w.Stop()

	var res temporal.Result
	ctx := patient(t)
	run, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{TaskQueue: "own"}, "Own")
	if err == nil {
		err = run.Get(ctx, &res)
	}
	if err != nil || string(res.Stdout) != "inside\n" {
		t.Errorf("%+v, %v", res, err)
	}
}

func (c cluster) testHarness(t *testing.T) {
	dir := it.TempDir(t)
	root := append(it.Busybox(t), it.File("which-image", "task\n"))
	it.Must(t, os.WriteFile(dir+"/task.tar", it.Tar(t, root...), 0o644))
	it.Must(t, os.WriteFile(dir+"/policy.toml", []byte("version = 1\ndocker_compat = true\nimage.store = 'store'\nlimits.cpu_time = '1m'\n"), 0o644))
	c.startWorker(t, "-policy", dir+"/policy.toml", "-allow-image", dir+"/task*")

	task := temporal.Job{
		Image: dir + "/task.tar", Limits: temporal.Limits{OpenFiles: 50}, Collect: []string{"/logs"}, CollectLimit: 1 << 20,
		Steps: []temporal.Step{
			{Args: script("cat /which-image; ulimit -n; mkdir /logs; head -c 1048576 /dev/zero >/logs/big").Args},
			{Args: []string{"id", "-u"}, User: "root"},
			{Args: []string{"id"}, User: "no-such-user"},
		},
	}
	unlisted, greedy := task, task
	unlisted.Image, greedy.Limits.CPUTime = dir+"/policy.toml", time.Hour
	results := c.results(t, task, task, unlisted, greedy, script("true"))
	for _, res := range results[:2] {
		if len(res.Steps) != 3 || string(res.Steps[0].Stdout)+string(res.Steps[1].Stdout) != "task\n50\n0\n" || len(res.Files["/logs/big"]) != 1<<20 {
			t.Errorf("%+v, %q: %s", res.Steps, res.Uncollected, res.Error)
		}
	}
	for i, cause := range []string{"no-such-user", "no-such-user", "not on the worker's allowlist", "limits.cpu_time, is 1m0s", "needs an image"} {
		if res := results[i]; res.ExitCode != 125 || res.Attempt != 1 || !strings.Contains(res.Error, cause) {
			t.Errorf("job %d ended with %d at attempt %d: %s", i, res.ExitCode, res.Attempt, res.Error)
		}
	}
}
