package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/agentloop"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// detachVar sets mcpDetachAfter in the server.
const detachVar = "SANDBOX_TEST_DETACH_AFTER"

func (a agent) follow(steps []agentloop.Step) {
	a.t.Helper()
	for _, step := range steps {
		res, err := a.CallTool(a.t.Context(), &mcp.CallToolParams{Name: step.Tool, Arguments: step.Arguments})
		must(a.t, err)
		var blocks []string
		for _, block := range res.Content {
			blocks = append(blocks, block.(*mcp.TextContent).Text)
		}
		step.Check(a.t, strings.Join(blocks, "\n"), res.IsError)
	}
}

func TestMCPLoopWithTheGoClient(t *testing.T) {
	withRun := agentloop.Functions
	withRun.Run = func(command string) agentloop.Call { return agentloop.NewCall("run", "command", command) }
	for flags, dialect := range map[string]agentloop.Dialect{
		"--cow": agentloop.Functions, "--cow --timeout 1m": withRun, "--copy --without namespaces": agentloop.Functions, "--session loop": agentloop.Functions,
	} {
		t.Run(flags, func(t *testing.T) {
			u := userWith(t, sandbox.Overlay)
			a := u.agent(append(strings.Fields(flags), "--workspace", agentloop.Workspace(t), "--state-dir", t.TempDir())...)
			a.follow(agentloop.Script(dialect))
			must(t, a.Close())
		})
	}
}

func TestMCPLoopWithThePythonClient(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	python := os.Getenv("MCP_PYTHON")
	if python == "" {
		testenv.Lacks(t, "mcp-sdk", "MCP_PYTHON does not name a Python with the package mcp")
	}
	client, err := filepath.Abs("testdata/client.py")
	must(t, err)
	steps := agentloop.Script(agentloop.Functions)
	calls, err := json.Marshal(steps)
	must(t, err)
	u := userWith(t, sandbox.Overlay)
	o := u.finish(u.program(python, client, string(calls), self(), "mcp", "--cow", "--workspace", agentloop.Workspace(t), "--state-dir", t.TempDir())).want(0)
	var results []struct {
		Text    string
		Refused bool
	}
	if err := json.Unmarshal([]byte(o.stdout), &results); err != nil || len(results) != len(steps) {
		t.Fatal(o, err)
	}
	for i, step := range steps {
		step.Check(t, results[i].Text, results[i].Refused)
	}
}

func TestMCPAnnotations(t *testing.T) {
	for flags, open := range map[string]string{"--cow=false": "", "--allow example.test": "run shell"} {
		list, err := userWith(t).agent(strings.Fields(flags)...).ListTools(t.Context(), nil)
		must(t, err)
		hinted := func(hint func(*mcp.ToolAnnotations) bool, want string) {
			t.Helper()
			var names []string
			for _, tool := range list.Tools {
				if hint(tool.Annotations) {
					names = append(names, tool.Name)
				}
			}
			if slices.Sort(names); strings.Join(names, " ") != want {
				t.Errorf("%s: got %v, want %s", flags, names, want)
			}
		}
		hinted(func(a *mcp.ToolAnnotations) bool { return a.ReadOnlyHint }, "diff glob grep job_output read_file")
		hinted(func(a *mcp.ToolAnnotations) bool { return *a.DestructiveHint }, "apply_patch edit_file job_kill run shell undo write_file")
		hinted(func(a *mcp.ToolAnnotations) bool { return a.IdempotentHint }, "job_kill write_file")
		hinted(func(a *mcp.ToolAnnotations) bool { return *a.OpenWorldHint }, open)
	}
}

func TestMCPLongCommandBecomesAJob(t *testing.T) {
	testenv.Slow(t)
	u := userWith(t)
	u.env = append(u.env, detachVar+"=10ms")
	progress := make(chan *mcp.ProgressNotificationParams, 1000)
	a := u.agentWith(&mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) { progress <- req.Params },
	})
	a.call("shell", arguments{"command": "until [ -e go ]; do sleep 0.01; done; echo finished"}, false, "running as job 1")

	// This call ends only once the client has heard of its progress twice.
	go func() {
		first, second := <-progress, <-progress
		if first.ProgressToken != "mine" || second.Progress <= first.Progress {
			t.Errorf("got %+v and %+v", first, second)
		}
		u.write("go", "")
	}()
	slow := &mcp.CallToolParams{Name: "run", Arguments: arguments{"command": "until [ -e go ]; do sleep 0.01; done"}}
	slow.SetProgressToken("mine")
	_, err := a.CallTool(t.Context(), slow)
	must(t, err)

	var text string
	eventually(t, func() bool {
		_, text = a.call("job_output", arguments{"job": 1, "offset": 0, "wait_seconds": 600}, false)
		return strings.Contains(text, "finished\n[exit code 0")
	}, func() string { return text })
}

func TestMCPShellNamesTheFlag(t *testing.T) {
	a := userWith(t).agent("--ro", self())
	a.call("shell", arguments{"command": inside("trace")}, false, "exit code 1", "restart this server with --allow-syscall ptrace")
	a.call("undo", nil, true, "--cow")
}

func TestMCPSessionKeepsTheShell(t *testing.T) {
	u := userWith(t, sandbox.Overlay)
	first := u.agent("--session", "task")
	first.call("shell", arguments{"command": "mkdir sub; cd sub; x=kept"}, false, "exit code 0")
	must(t, first.Close())
	u.agent("--session", "task").call("shell", arguments{"command": "echo $x $PWD"}, false, "kept "+u.dir+"/sub")
}

func TestMCPAppliesNoFileOfAnUnfinishedJob(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const halfway = "{ echo first; echo started >&2; sleep 100; echo rest; } >edited"
	const server = "echo started; sleep 100"
	for _, c := range []struct {
		job, edited string
		kill        bool
	}{
		{halfway, "old\n", false}, {halfway, "old\n", true}, {server, "new\n", false}, {server, "new\n", true},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			u := projectWithFiles(t)
			a := u.agent("--apply", "--state-dir", t.TempDir())
			_, text := a.call("shell", arguments{"command": c.job, "background": true}, false, "job 1")
			eventually(t, func() bool {
				_, text = a.call("job_output", arguments{"job": 1, "offset": 0}, false)
				return strings.Contains(text, "started")
			}, func() string { return text })
			if c.job == server {
				a.call("edit_file", arguments{"path": "edited", "old_text": "old", "new_text": "newer"}, false)
				a.call("shell", arguments{"command": "echo new >edited"}, false)
			}
			if c.kill {
				a.call("job_kill", arguments{"job": 1}, false, "canceled")
			}
			must(t, a.Close())
			u.wantFile("edited", c.edited)
		})
	}
}

func TestPeriodWithout(t *testing.T) {
	at := func(start, end int64) period { return period{time.Unix(start, 0), time.Unix(end, 0)} }
	got := at(10, 30).without([]period{at(1, 2), at(8, 11), at(15, 16), at(14, 20), at(28, 40), at(41, 42)})
	got = slices.DeleteFunc(got, func(p period) bool { return !p.start.Before(p.end) })
	if want := []period{at(20, 28), at(11, 14)}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
