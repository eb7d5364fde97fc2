package agenttools_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/rootfs"
)

func (sh terminal) read(args agenttools.JobOutputArgs) agenttools.Output {
	sh.t.Helper()
	out, err := sh.JobOutput(sh.t.Context(), args)
	if err != nil {
		sh.t.Fatal(err)
	}
	return out
}

func TestBackgroundJob(t *testing.T) {
	sh := newTerminal(t, testbox.New(t))
	sh.want("x=1", "")
	out := sh.with(agenttools.ShellArgs{Background: true, Command: "echo $x; x=2; until [ -e /tmp/go ]; do sleep 0.01; done; echo 2; exit 4"})
	if out.Job != 1 || out.Result != nil || !strings.Contains(out.String(), "running as job 1") {
		t.Fatalf("got %s", out)
	}
	sh.want("touch /tmp/go", "")
	rest := sh.read(agenttools.JobOutputArgs{Job: 1, WaitSeconds: 100})
	if out.Text+rest.Text != "1\n2\n" || rest.Result.ExitCode != 4 || rest.Next != 4 {
		t.Errorf("got %s and then %s", out, rest)
	}
	for offset, want := range map[int64]string{0: "1\n2\n", 2: "2\n", 4: "", -2: "2\n", -1 << 63: "1\n2\n"} {
		if got := sh.read(agenttools.JobOutputArgs{Job: 1, Offset: &offset}); got.Text != want {
			t.Errorf("at %d: %q", offset, got.Text)
		}
	}
	sh.want("echo $x", "1\n")
	for _, bad := range []agenttools.JobOutputArgs{{Job: 2}, {Job: 1, Offset: new(int64(5))}, {Job: 1, WaitSeconds: -1}} {
		if out, err := sh.JobOutput(t.Context(), bad); err == nil {
			t.Errorf("%+v: got %s", bad, out)
		}
	}
}

func TestJobKillEndsTheWholeTree(t *testing.T) {
	sh := newTerminal(t, testbox.New(t))
	for _, end := range []string{"wait", "exit"} {
		job := sh.with(agenttools.ShellArgs{Background: true, Command: "setsid sleep 100 & echo $! >/tmp/" + end + "; " + end}).Job
		sh.want("until [ -s /tmp/"+end+" ]; do sleep 0.01; done; kill -0 $(cat /tmp/"+end+")", "")
		if out, err := sh.JobKill(t.Context(), agenttools.JobKillArgs{Job: job}); err != nil || out.Result == nil {
			t.Fatal(out, err)
		}
		sh.want("while kill -0 $(cat /tmp/"+end+") 2>/dev/null; do sleep 0.01; done; echo gone", "gone\n")
	}
}

func TestSlowCommandBecomesAJob(t *testing.T) {
	sh := newTerminal(t, testbox.New(t), agenttools.WithDetachAfter(20*time.Millisecond))
	out := sh.run("until [ -e /tmp/go ]; do sleep 0.01; done; echo finished")
	if out.Job == 0 || sh.read(agenttools.JobOutputArgs{Job: out.Job, WaitSeconds: 1000}).Result != nil {
		t.Fatalf("got %s", out)
	}
	testbox.Script(t, sh.Session(), "touch /tmp/go")
	var text string
	for out.Result == nil {
		out = sh.read(agenttools.JobOutputArgs{Job: out.Job, WaitSeconds: 1})
		text += out.Text
	}
	if text != "finished\n" || out.Result.Reason != sandbox.Exited {
		t.Errorf("got %q, %s", text, out)
	}
}

func TestCutOutputCanBeRead(t *testing.T) {
	const limit, line = 1000, "a€b\n"
	sh := newTerminal(t, testbox.New(t), agenttools.WithOutputLimit(limit))
	out := sh.run("yes a€b | head -n 1000")
	head, rest, _ := strings.Cut(out.Text, "\n[... ")
	marker, tail, _ := strings.Cut(rest, " ...]\n")
	if want := fmt.Sprintf("%d bytes left out; to read them, call job_output with job %d and offset %d", out.Dropped, out.Job, len(head)); marker != want ||
		len(head)+int(out.Dropped)+len(tail) != 1000*len(line) || len(head)+len(tail) > limit || strings.Contains(out.Text, "?") {
		t.Fatalf("got %s", out)
	}
	for offset := int64(len(head)); offset < 1000*int64(len(line)); {
		page := sh.read(agenttools.JobOutputArgs{Job: out.Job, Offset: &offset})
		head, offset = head+page.Text, page.Next
	}
	if head != strings.Repeat(line, 1000) {
		t.Errorf("the pages make %q", head)
	}

	out = sh.run("echo first; head -c 8000000 /dev/zero; echo last")
	page := sh.read(agenttools.JobOutputArgs{Job: out.Job, Offset: new(int64(limit))})
	if !strings.HasPrefix(out.Text, "first\n?") || !strings.HasSuffix(out.Text, "?last\n") || page.Dropped < 5<<20 || !strings.Contains(page.Text, "no longer kept") {
		t.Errorf("got %s\nand %s", out, page)
	}
}

func TestEndedJobsAreForgotten(t *testing.T) {
	sh := newTerminal(t, testbox.New(t), agenttools.WithOutputLimit(2))
	running := sh.with(agenttools.ShellArgs{Background: true, Command: "sleep 100"}).Job
	var last int
	for range 33 {
		last = sh.run("echo long").Job
	}
	for job, kept := range map[int]bool{running: true, last - 32: false, last - 31: true, last: true} {
		if _, err := sh.JobOutput(t.Context(), agenttools.JobOutputArgs{Job: job}); (err == nil) != kept {
			t.Errorf("job %d: %v", job, err)
		}
	}
}

func TestJobSaysThatUndoEndedIt(t *testing.T) {
	sh := newTerminal(t, testbox.New(t, sandbox.WithWorkspace(testbox.MakeTree(t, nil), rootfs.Copy())))
	job := sh.with(agenttools.ShellArgs{Background: true, Command: "sleep 100"}).Job
	sh.want("touch f", "")
	if _, err := sh.Undo(t.Context()); err != nil {
		t.Fatal(err)
	}
	if out := sh.read(agenttools.JobOutputArgs{Job: job}); !strings.Contains(out.String(), "ended by undo") {
		t.Errorf("got %s", out)
	}
}
