package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

type arguments = map[string]any

type agent struct {
	*mcp.ClientSession
	t *testing.T
}

func (u *user) agent(flags ...string) agent {
	u.t.Helper()
	return u.agentWith(nil, flags...)
}

func (u *user) agentWith(opts *mcp.ClientOptions, flags ...string) agent {
	u.t.Helper()
	cmd := u.command(append([]string{"mcp"}, flags...)...)
	cmd.Stderr = u.t.Output()
	transport := &mcp.CommandTransport{Command: cmd, TerminateDuration: time.Minute}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, opts).Connect(u.t.Context(), transport, nil)
	must(u.t, err)
	u.t.Cleanup(func() { _ = session.Close() })
	return agent{session, u.t}
}

// call returns a tool's result, whose text must hold each of wants.
func (a agent) call(tool string, args arguments, isError bool, wants ...string) (*mcp.CallToolResult, string) {
	a.t.Helper()
	res, err := a.CallTool(a.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
	must(a.t, err)
	text := res.Content[0].(*mcp.TextContent).Text
	if res.IsError != isError {
		a.t.Errorf("%s %v: IsError is %v: %s", tool, args, res.IsError, text)
	}
	for _, want := range wants {
		if !strings.Contains(text, want) {
			a.t.Errorf("%s %v: no %q in %.2000s", tool, args, want, text)
		}
	}
	return res, text
}

func TestMCPEditTestDiff(t *testing.T) {
	const broken, fixed = "echo $(($1 - $2))\n", "echo $(($1 + $2))\n"
	for _, mode := range []string{"--cow", "--apply", "--cow=false"} {
		t.Run(mode, func(t *testing.T) {
			testenv.Program(t, "git")
			u, state := userWith(t, sandbox.Overlay), t.TempDir()
			u.write("add.sh", broken)
			u.write("test.sh", `[ "$(sh add.sh 2 3)" = 5 ] && echo PASS`)
			u.shell("git init -q && git add . && git commit -qm first").want(0)
			a := u.agent(mode, "--state-dir", state)

			a.call("diff", nil, false, "no changes")
			res, _ := a.call("run", arguments{"command": "sh test.sh"}, false, "exit code 1")
			if code := res.StructuredContent.(arguments)["exit_code"]; code != 1.0 {
				t.Errorf("exit_code is %v", code)
			}
			a.call("read_file", arguments{"path": "add.sh"}, false, broken)
			a.call("write_file", arguments{"path": "add.sh", "content": fixed}, false)
			a.call("write_file", arguments{"path": "docs/new note", "content": "fixed\n"}, false)
			a.call("run", arguments{"command": "sh test.sh"}, false, "exit code 0", "PASS")
			a.call("diff", nil, false, "-"+broken, "+"+fixed, "+fixed")
			if _, text := a.call("diff", arguments{"paths": []string{"docs"}}, false, "+fixed"); strings.Contains(text, "add.sh") {
				t.Errorf("diff of docs: %s", text)
			}
			must(t, a.Close())

			if mode == "--cow" {
				u.wantFile("add.sh", broken)
				u.shell(`git apply "$1"`, keptPatch(t, state)).want(0)
			}
			u.wantFile("add.sh", fixed)
		})
	}
}

func TestMCPResults(t *testing.T) {
	testenv.Slow(t)
	u := userWith(t)
	outside := u.write(t.TempDir()+"/outside", "private")
	a := u.agent("--ro", self())

	a.call("run", arguments{"command": "echo kept > /tmp/state; sleep 600 & echo $! > /tmp/pid; cat"}, false, "exit code 0")
	a.call("run", arguments{"command": "sleep 600", "timeout_seconds": 0.1}, false, "timed out")
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := a.CallTool(ctx, &mcp.CallToolParams{Name: "run", Arguments: arguments{"command": "sleep 600"}}); err == nil {
		t.Error("a cancelled call succeeded")
	}
	a.call("run", arguments{"command": "kill -0 $(cat /tmp/pid) && cat /tmp/state"}, false, "kept")

	res, _ := a.call("run", arguments{"command": inside("trace")}, false, "exit code 1", "--allow-syscall ptrace")
	if denials := res.StructuredContent.(arguments)["denials"].([]any); len(denials) != 1 {
		t.Errorf("denials %v", denials)
	}
	if _, text := a.call("run", arguments{"command": "seq 100000"}, false, "\n1\n2\n", "bytes left out", "\n100000"); len(text) > mcpOutputLimit+100 {
		t.Errorf("%d bytes of text", len(text))
	}

	a.call("run", arguments{"command": " "}, true, "empty")
	a.call("run", arguments{"command": "echo \x00"}, true, "NUL")
	a.call("run", arguments{"cmd": "true"}, true, "cmd")
	a.call("read_file", arguments{"path": outside}, true, "no such file")
	a.call("read_file", arguments{"path": "/bin/sh"}, true, "not UTF-8")
	a.call("read_file", arguments{"path": "/tmp/state", "offset": 6}, true, "offset")
	a.call("write_file", arguments{"path": "/usr/new", "content": ""}, true, "/usr/new")
	a.call("diff", nil, true, "--cow")

	long := strings.Repeat("a line\n", 9000) + strings.Repeat("€", 30000)
	a.call("write_file", arguments{"path": "long", "content": long}, false)
	var read string
	for more := true; more; {
		res, text := a.call("read_file", arguments{"path": "long", "offset": len(read)}, false)
		read, more = read+text, len(res.Content) > 1
		if more && !strings.Contains(res.Content[1].(*mcp.TextContent).Text, fmt.Sprint("offset ", len(read))) {
			t.Fatalf("after %d bytes: %+v", len(read), res.Content[1])
		}
	}
	if read != long {
		t.Errorf("the parts make %d bytes, want %d", len(read), len(long))
	}
}

func TestMCPEndsWithItsClient(t *testing.T) {
	u := userWith(t)
	cmd := u.command("mcp")
	in, err := cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	fmt.Fprintln(in, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`)
	fmt.Fprintln(in, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	fmt.Fprintln(in, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"run","arguments":{"command":"touch started; sleep 600","timeout_seconds":600}}}`)
	eventually(t, func() bool { _, err := os.Stat(u.dir + "/started"); return err == nil }, func() string { return "the command did not start" })
	must(t, in.Close())
	must(t, cmd.Wait())
}

func TestMCPRunsALongScript(t *testing.T) {
	script := "wc -c <<'END'\n" + strings.Repeat("0123456789abcde\n", 9<<10) + "END\n"
	userWith(t).agent().call("run", arguments{"command": script}, false, "exit code 0", "147456")
}
