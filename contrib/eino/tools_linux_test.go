package einotools_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cloudwego/eino-ext/components/model/openai"
	"github.com/cloudwego/eino/adk"
	"github.com/cloudwego/eino/components/tool"

	"github.com/sandbox/sandbox/agenttools"
	einotools "github.com/sandbox/sandbox/contrib/eino"
	"github.com/sandbox/sandbox/internal/test/agentloop"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

type (
	step  = agentloop.Step
	texts = []string
)

var call = agentloop.NewCall

// converse has an agent go through the steps, and returns the names of the tools that it offered.
func converse(t *testing.T, tools adk.ToolsConfig, steps ...step) (names []string) {
	t.Helper()
	server := agentloop.Serve(t, agentloop.ChatCompletions, steps)
	model, err := openai.NewChatModel(t.Context(), &openai.ChatModelConfig{Model: "scripted", BaseURL: server.URL, APIKey: "dummy"})
	if err != nil {
		t.Fatal(err)
	}
	agent, err := adk.NewChatModelAgent(t.Context(), &adk.ChatModelAgentConfig{Name: "coder", Model: model, ToolsConfig: tools, MaxIterations: 100})
	if err != nil {
		t.Fatal(err)
	}
	events := adk.NewRunner(t.Context(), adk.RunnerConfig{Agent: agent}).Query(t.Context(), "Make the test pass.")
	for event, more := events.Next(); more; event, more = events.Next() {
		if event.Err != nil {
			t.Fatal(event.Err)
		}
	}
	var first struct {
		Tools []struct {
			Function struct {
				Name       string
				Parameters struct {
					Type       string
					Properties map[string]json.RawMessage
				}
			}
		}
	}
	if err := json.Unmarshal(server.Requests()[0], &first); err != nil {
		t.Fatal(err)
	}
	for _, offered := range first.Tools {
		f := offered.Function
		if f.Parameters.Type != "object" || f.Parameters.Properties == nil || len(f.Parameters.Properties) == 0 && f.Name != "undo" {
			t.Errorf("%s has the schema %s", f.Name, f.Parameters)
		}
		names = append(names, f.Name)
	}
	slices.Sort(names)
	return names
}

func builtin(t *testing.T, set *agenttools.Set, steps ...step) []string {
	t.Helper()
	tools, err := einotools.Builtin(t.Context(), set)
	if err != nil {
		t.Fatal(err)
	}
	return converse(t, tools, steps...)
}

func TestLoopWithTheWholeSet(t *testing.T) {
	set := agentloop.Open(t, agentloop.Workspace(t))
	if names := converse(t, einotools.Tools(set), agentloop.Script(agentloop.Functions)...); len(names) != len(set.Tools()) {
		t.Errorf("offered %q", names)
	}
}

func TestLoopWithBuiltinTools(t *testing.T) {
	names := builtin(t, agentloop.Open(t, agentloop.Workspace(t)), append(agentloop.Script(agentloop.Dialect{
		Read: func(path string) agentloop.Call { return call("read_file", "file_path", path) },
		Edit: func(path, oldLine, newLine string) agentloop.Call {
			return call("edit_file", "file_path", path, "old_string", oldLine, "new_string", newLine)
		},
		Run: func(command string) agentloop.Call { return call("execute", "command", command) },
	}),
		step{Call: call("write_file", "file_path", "d/new.sh", "content", "one\ntwo\n")},
		step{Call: call("read_file", "file_path", "d/new.sh", "offset", 2, "limit", 1), Want: texts{"     2\ttwo"}, Avoid: texts{"one"}},
		step{Call: call("ls", "path", "."), Want: texts{"add.sh\nd\ntest.sh"}},
		step{Call: call("glob", "pattern", "**/n*.sh"), Want: texts{"d/new.sh"}},
		step{Call: call("grep", "pattern", "two", "output_mode", "content", "-B", 1), Want: texts{"d/new.sh:1:one\nd/new.sh:2:two"}},
	)...)
	want := texts{"diff", "edit_file", "execute", "glob", "grep", "job_kill", "job_output", "ls", "read_file", "undo", "write_file"}
	if !slices.Equal(names, want) {
		t.Errorf("offered %q, want %q", names, want)
	}
}

func TestBadCallsReachTheModelAndChangeNothing(t *testing.T) {
	outside := testbox.MakeTree(t, map[string]string{"secret": "of the host\n"})
	set := agentloop.Open(t, testbox.MakeTree(t, map[string]string{"f": "a\na\nb\n", ".env": "KEY=of the host\n"}))
	long := strings.Repeat("x", 100_000)
	var steps []step
	for _, bad := range []agentloop.Call{
		call(long),
		{Tool: "write_file", Arguments: []byte(`{"file_path": "f", "content": "` + long)},
		call("write_file", "file_path", "f"),
		call("write_file", "file_path", "f", "content", nil),
		call("write_file", "file_path", "f", "content", []string{long}),
		call("write_file", "file_path", "f", "text", "x"),
		call("write_file", "content", "x"),
		call("edit_file", "file_path", "f", "old_string", "b"),
		call("edit_file", "file_path", "f", "old_string", "", "new_string", "x"),
		call("edit_file", "file_path", "f", "old_string", "a", "new_string", "x"),
		call("edit_file", "file_path", "f", "old_string", "b", "new_string", "b"),
		call("read_file", "file_path", "missing"),
		call("read_file", "file_path", outside+"/secret"),
		call("read_file", "file_path", "f", "offset", "one"),
		call("ls", "path", long),
		call("glob", "pattern", "["),
		call("glob"),
		call("grep", "pattern", "("),
		call("grep", "pattern", "("+long, "multiline", true),
		call("grep", "pattern", "a", "type", "{"),
		call("execute"),
	} {
		steps = append(steps, step{Call: bad, Refused: true, Avoid: texts{"of the host", "LocalFunc"}})
	}
	builtin(t, set, append(steps, step{Call: call("read_file", "file_path", ".env"), Avoid: texts{"of the host"}})...)
	agentloop.WantNoChanges(t, set)
}

func TestACancelEndsTheAgent(t *testing.T) {
	shell := einotools.Tools(agentloop.Open(t, t.TempDir())).Tools[0].(tool.InvokableTool)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := shell.InvokableRun(ctx, `{"command": ":"}`); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
