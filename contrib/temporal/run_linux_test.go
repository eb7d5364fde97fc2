package temporal

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/policy"
)

func shell(script string) []string { return []string{"sh", "-c", script} }

func mustRun(t *testing.T, r *runner, job Job) Result {
	t.Helper()
	if err := job.check(); err != nil {
		t.Fatal(err)
	}
	res, err := r.run(t.Context(), job)
	testbox.SkipIfUnsupported(t, err)
	if err != nil {
		t.Fatal(err)
	}
	if size := jsonSize(res); size > job.cost() {
		t.Errorf("a result of %d bytes, with %d set aside", size, job.cost())
	}
	return res
}

func outcomes(res Result) string {
	var list []string
	for _, step := range res.Steps {
		list = append(list, strings.TrimSpace(fmt.Sprintf("%d %s", step.ExitCode, step.Stdout)))
	}
	return fmt.Sprintf("%d %s: %s", res.ExitCode, res.Reason, strings.Join(list, ", "))
}

func TestSteps(t *testing.T) {
	r := &runner{usual: testbox.New(t)}
	last, sleep := Step{Args: shell("echo last")}, []string{"sleep", "300"}
	for want, job := range map[string]Job{
		"0 exited: 0 unseen, 0 1 3 in secret alive": {Env: []string{"A=1", "B=2"}, Steps: []Step{
			{Args: shell("[ -e d/tests ] || echo unseen; sleep 300 & echo $! >pid")},
			{
				Args: shell("echo $A $B $(cat - tests) $(kill -0 $(cat ../pid) && echo alive)"), Dir: "d", Env: []string{"B=3"},
				Stdin: []byte("in "), Files: map[string][]byte{"d/tests": []byte("secret")},
			},
		}},
		"3 exited: 3": {Steps: []Step{{Args: shell("exit 3")}, last}},
		"0 exited: 3, 125, 125, 137, 0 last": {Steps: []Step{
			{Args: shell("exit 3"), MayFail: true}, {Args: []string{"no-such-program"}, MayFail: true}, {Args: sleep, Dir: "missing", MayFail: true},
			{Args: sleep, Timeout: time.Millisecond, MayFail: true}, last,
		}},
		"137 timed_out: 137, 137": {Timeout: time.Millisecond, Steps: []Step{{Args: sleep, Timeout: time.Hour, MayFail: true}, last, last}},
	} {
		if got := outcomes(mustRun(t, r, job)); got != want {
			t.Errorf(" got %s\nwant %s", got, want)
		}
	}
}

func TestCollect(t *testing.T) {
	r := &runner{usual: testbox.New(t)}
	res := mustRun(t, r, Job{
		Args: shell(`mkdir -p out/sub; printf abc >out/a; printf too-large >out/b; : >out/sub/empty; printf d >/tmp/d
			ln -s / out/link; mkfifo out/pipe pipe; : >"$(printf 'out/\377')"; exit 1`),
		Collect: []string{"out", "out/a", "/tmp/d", "missing", "pipe", "/dev/zero"}, CollectLimit: 4,
	})
	want := map[string][]byte{"out/a": []byte("abc"), "out/sub/empty": nil, "/tmp/d": []byte("d")}
	if !maps.EqualFunc(res.Files, want, slices.Equal) || res.ExitCode != 1 {
		t.Errorf("exit %d, with %q", res.ExitCode, res.Files)
	}
	var names []string
	for _, note := range res.Uncollected {
		name, _, _ := strings.Cut(note, ": ")
		names = append(names, name)
	}
	if got := strings.Join(names, " "); got != `"out/b" "out/link" "out/pipe" "out/\xff" "missing" "pipe" "/dev/zero"` {
		t.Errorf("uncollected: %q", res.Uncollected)
	}

	// mustRun checks that even these names, which JSON makes six times as long, fit.
	res = mustRun(t, r, Job{
		Args:    shell(`i=0; while [ $((i += 1)) -le 4200 ]; do printf x >"` + strings.Repeat("<", 200) + `$i"; done`),
		Collect: []string{"."}, CollectLimit: 100, OutputLimit: 1,
	})
	if len(res.Files) == 0 || len(res.Uncollected) == 0 || !strings.HasSuffix(res.Uncollected[len(res.Uncollected)-1], " more") {
		t.Errorf("%d files, and %q", len(res.Files), res.Uncollected)
	}
}

func TestAJobStaysWithinItsWorker(t *testing.T) {
	p, err := policy.Parse([]byte(`version = 1
		[limits]
		memory = "64M"
		cpus = 1
		disk = "8M"
		cpu_time = "1m"
		stack = "8M"
		file_size = "1M"
		open_files = 100
		max_output = "1M"
		timeout = "1m"`), "/")
	if err != nil {
		t.Fatal(err)
	}
	fixed := &runner{usual: new(sandbox.Sandbox)}
	r := &runner{usual: fixed.usual, policy: p, images: []string{"a"}}
	most := Limits{Memory: 64 << 20, CPUs: 1, PIDs: 4096, Disk: 8 << 20, CPUTime: time.Minute, Stack: 8 << 20, FileSize: 1 << 20, OpenFiles: 100, Output: 1 << 20}
	if _, err := r.admit(Job{Image: "a", Limits: most, Steps: []Step{{Timeout: time.Minute, User: "u"}}}); err != nil {
		t.Errorf("at the ceilings: %v", err)
	}
	refuses := func(r *runner, job Job, cause string) {
		t.Helper()
		if _, err := r.run(t.Context(), job); !jobsFault(err) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	for key, limits := range map[string]Limits{
		"memory": {Memory: most.Memory + 1}, "cpus": {CPUs: 1.01}, "pids": {PIDs: 4097}, "disk": {Disk: most.Disk + 1},
		"cpu_time": {CPUTime: time.Minute + 1}, "stack": {Stack: most.Stack + 1}, "file_size": {FileSize: most.FileSize + 1},
		"open_files": {OpenFiles: 101}, "max_output": {Output: most.Output + 1},
	} {
		refuses(r, Job{Limits: limits}, "limits."+key)
		refuses(fixed, Job{Limits: limits}, "RegisterPolicy")
	}
	asUser := []Step{{User: "root"}}
	refuses(r, Job{Steps: []Step{{Timeout: time.Hour}}}, "limits.timeout")
	refuses(r, Job{Image: "b"}, "allowlist")
	refuses(r, Job{Steps: asUser}, "needs an image")
	refuses(fixed, Job{Image: "a"}, "RegisterPolicy")
	refuses(fixed, Job{Steps: asUser}, "RegisterPolicy")
	r.policy = &policy.Policy{User: "nobody"}
	refuses(r, Job{Image: "a", Steps: asUser}, `as "nobody"`)
	refuses(r, Job{Limits: Limits{Disk: 1 << 40}}, "limits.disk")

	r.usual, r.policy = testbox.New(t), &policy.Policy{Without: []sandbox.Layer{sandbox.Cgroup, sandbox.Overlay}}
	refuses(r, Job{Limits: Limits{Memory: 1 << 30}}, "cgroup layer")
	refuses(r, Job{Image: "a"}, "overlay layer")
}

func TestAJobsLimitsBind(t *testing.T) {
	r := &runner{usual: testbox.New(t), policy: &policy.Policy{Limits: policy.Limits{OpenFiles: 100}}}
	res := mustRun(t, r, Job{Args: shell("ulimit -n; while :; do :; done"), Limits: Limits{CPUTime: 200 * time.Millisecond}})
	if res.Reason != sandbox.CPUTimeExceeded || string(res.Stdout) != "100\n" {
		t.Errorf("%s, with %q", res.Reason, res.Stdout)
	}
	hog := Job{Args: shell("head -c 64000000 /dev/zero | tail -c 64000000 >/dev/null")}
	if res := mustRun(t, r, hog); res.ExitCode != 0 {
		t.Errorf("without a limit: %+v", res)
	}
	hog.Limits.Memory = 32 << 20
	if res := mustRun(t, r, hog); res.Reason != sandbox.OutOfMemory {
		t.Errorf("with a limit: %+v", res)
	}
}

func TestAllowlist(t *testing.T) {
	images := []string{"python:3.*", "ghcr.io/acme/*", "/images/*", "/sets/*/root", "./local/*", "../exact"}
	for _, ref := range []string{"python:3.12", "ghcr.io/acme/a:1", "ghcr.io/acme/a@sha256:00", "/images/a.tar:b", "/sets/a/root", "./local/a", "../exact"} {
		if !listed(images, ref) {
			t.Errorf("%s is refused", ref)
		}
	}
	for _, ref := range []string{
		"python", "python:3.1/a", "ghcr.io/acme/a/b", "ghcr.io/acme2/a", "/", "/images/", "/images/.", "/images/..", "/images/..:a", "/images/:a",
		"/images/../etc", "/sets/../root", "/sets//root",
	} {
		if listed(images, ref) {
			t.Errorf("%s is allowed", ref)
		}
	}
	for ref, want := range map[string]bool{
		"alpine": true, "acme/a": true, "~/images/a": true,
		"~": false, "~/a": false, ".cache": false, "./a": false, "/etc": false, "a.tar": false, "acme/a.tar:b": false,
	} {
		if listed([]string{"*", "*/*", "~/images/*"}, ref) != want {
			t.Errorf("%s: want %v", ref, want)
		}
	}
}
