package anthropictools_test

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/anthropics/anthropic-sdk-go/v2/tools/agenttoolset"

	"github.com/sandbox/sandbox/agenttools"
	anthropictools "github.com/sandbox/sandbox/contrib/anthropic"
	"github.com/sandbox/sandbox/internal/test/agentloop"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

type (
	step  = agentloop.Step
	texts = []string
)

var call = agentloop.NewCall

func editor(command, path string, more ...any) agentloop.Call {
	return call("str_replace_based_edit_tool", append([]any{"command", command, "path", path}, more...)...)
}

func bash(command string) agentloop.Call { return call("bash", "command", command) }

type definition struct {
	Name, Type string
	Schema     struct {
		Type       string
		Properties map[string]json.RawMessage
		Required   []string
	} `json:"input_schema"`
}

// converse has the SDK's runner go through the steps, and returns the tools that it offered.
func converse(t *testing.T, tools []anthropic.BetaTool, definitions []anthropic.BetaToolUnionParam, steps []step) []definition {
	t.Helper()
	model := agentloop.Serve(t, agentloop.Messages, steps)
	client := anthropic.NewClient(option.WithBaseURL(model.URL), option.WithAPIKey("dummy"))
	message, err := client.Beta.Messages.NewToolRunner(tools, anthropic.BetaToolRunnerParams{BetaMessageNewParams: anthropic.BetaMessageNewParams{
		Model: "scripted", MaxTokens: 100, Tools: definitions,
		Messages: []anthropic.BetaMessageParam{anthropic.NewBetaUserMessage(anthropic.NewBetaTextBlock("Make the test pass."))},
	}}).RunToCompletion(t.Context())
	if err != nil || message.Content[0].Text != agentloop.Farewell {
		t.Fatalf("got %v, %v", message, err)
	}
	var first struct{ Tools []definition }
	if err := json.Unmarshal(model.Requests()[0], &first); err != nil {
		t.Fatal(err)
	}
	return first.Tools
}

func builtin(t *testing.T, set *agenttools.Set, steps ...step) []definition {
	t.Helper()
	tools, definitions := anthropictools.Builtin(set)
	return converse(t, tools, definitions, steps)
}

func TestLoopWithTheWholeSet(t *testing.T) {
	set := agentloop.Open(t, agentloop.Workspace(t))
	offered := converse(t, anthropictools.Tools(set), nil, append(agentloop.Script(agentloop.Functions),
		step{Call: call("write_file", "path", "blank", "content", "\n")},
		step{Call: call("read_file", "path", "blank")},
	))
	if len(offered) != len(set.Tools()) {
		t.Fatalf("offered %v", offered)
	}
	for i, tool := range set.Tools() {
		var want definition
		if err := json.Unmarshal(tool.Schema, &want.Schema); err != nil {
			t.Fatal(err)
		}
		if want.Name = tool.Name; fmt.Sprintf("%s", offered[i]) != fmt.Sprintf("%s", want) {
			t.Errorf("offered %s, want %s", offered[i], want)
		}
	}
}

func TestLoopWithBuiltinTools(t *testing.T) {
	offered := builtin(t, agentloop.Open(t, agentloop.Workspace(t)), agentloop.Script(agentloop.Dialect{
		Read: func(path string) agentloop.Call { return editor("view", path) },
		Edit: func(path, oldLine, newLine string) agentloop.Call {
			return editor("str_replace", path, "old_str", oldLine, "new_str", newLine)
		},
		Run: bash,
	})...)
	var names []string
	for _, tool := range offered {
		names = append(names, strings.TrimSpace(tool.Name+" "+tool.Type))
	}
	slices.Sort(names)
	want := texts{"bash bash_20250124", "diff", "glob", "grep", "job_kill", "job_output", "read_file", "str_replace_based_edit_tool text_editor_20250728", "undo"}
	if !slices.Equal(names, want) {
		t.Errorf("offered %q, want %q", names, want)
	}
}

func TestLoopWithTheAgentToolset(t *testing.T) {
	tools := anthropictools.AgentToolset(agentloop.Open(t, agentloop.Workspace(t)))
	offered := converse(t, tools, nil, append(agentloop.Script(agentloop.Dialect{
		Read: func(path string) agentloop.Call { return call("read", "file_path", path) },
		Edit: func(path, oldLine, newLine string) agentloop.Call {
			return call("edit", "file_path", path, "old_string", oldLine, "new_string", newLine)
		},
		Run: bash,
	}),
		step{Call: call("write", "file_path", "d/f", "content", "one\ntwo\none\n")},
		step{Call: call("edit", "file_path", "d/f", "old_string", "one", "new_string", "six", "replace_all", true)},
		step{Call: call("read", "file_path", "d/f", "view_range", []int{2, 0}), Want: texts{"two\nsix"}, Avoid: texts{"six\ntwo"}},
		step{Call: call("write", "file_path", "d/f"), Refused: true, Want: texts{"content"}},
	))

	// Only the definitions of the SDK's own tools are read. None of them runs.
	for _, theirs := range agenttoolset.BetaAgentToolset20260401(&agenttoolset.AgentToolContext{Workdir: t.TempDir()}) {
		i := slices.IndexFunc(offered, func(d definition) bool { return d.Name == theirs.Name() })
		if i < 0 {
			t.Fatalf("%s is missing", theirs.Name())
		}
		ours := offered[i].Schema
		for name := range theirs.InputSchema().Properties.(map[string]any) {
			if ours.Properties[name] == nil {
				t.Errorf("%s lacks the argument %s", theirs.Name(), name)
			}
		}
		if !slices.Equal(ours.Required, theirs.InputSchema().Required) {
			t.Errorf("%s requires %q", theirs.Name(), ours.Required)
		}
	}
}

func TestBash(t *testing.T) {
	dir := testbox.MakeTree(t, map[string]string{"sub/": ""})
	show := bash(`echo "<$PWD $X>"`)
	builtin(t, agentloop.Open(t, dir),
		step{Call: bash("cd sub; X=1")},
		step{Call: show, Want: texts{"/sub 1>"}},
		step{Call: call("bash", "restart", true), Want: texts{"restarted"}},
		step{Call: show, Want: texts{" >"}, Avoid: texts{"/sub"}},
		step{Call: bash("X=2; exit 3"), Want: texts{"exit code 3"}},
		step{Call: call("bash", "restart", true, "command", `echo "<$X>"`), Want: texts{"<>"}},
		step{Call: call("bash", "command", "while :; do :; done", "timeout_ms", 50), Want: texts{"timed out"}},
	)
}

func TestView(t *testing.T) {
	files := map[string]string{"f": "a\nb\nc\nd", "empty": "", "d/g": "", "d/e/deep": "", ".hidden/x": "", "odd\nname": "", "none/": ""}
	for i := range 600 {
		files[fmt.Sprint(".many/", i)] = ""
	}
	dir := testbox.MakeTree(t, files)
	set := agentloop.Open(t, dir)
	builtin(t, set,
		step{Call: editor("view", "f"), Want: texts{"     1\ta\n     2\tb\n     3\tc\n     4\td"}},
		step{Call: editor("view", set.Session().Workdir()+"/f", "view_range", []int{2, 3}), Want: texts{"     2\tb\n     3\tc\n"}, Avoid: texts{"\ta", "\td"}},
		step{Call: editor("view", "f", "view_range", []int{3, -1}), Want: texts{"     3\tc\n     4\td"}, Avoid: texts{"\tb"}},
		step{Call: editor("view", "f", "view_range", []int{4, math.MaxInt32}), Want: texts{"     4\td"}},
		step{Call: editor("view", "empty")},
		step{Call: editor("view", "."), Want: texts{"./d/\n./d/e/\n./d/g\n./empty\n./f\n", `"./odd\nname"`}, Avoid: texts{"deep", "hidden"}},
		step{Call: editor("view", "none"), Want: texts{"empty"}},
		step{Call: editor("view", ".many/"), Want: texts{".many/0\n", "only 500"}},
	)
	testbox.AddFiles(t, dir, map[string]string{"later/on/from-the-host": ""})
	builtin(t, set, step{Call: editor("view", "later/on"), Want: texts{"later/on/from-the-host"}})
}

func TestEdits(t *testing.T) {
	insert := func(line int, text string) []any { return []any{"insert_line", line, "insert_text", text} }
	cases := []struct {
		command, before string
		args            []any
		after           string
	}{
		{"create", "old\n", []any{"file_text", ""}, ""},
		{"str_replace", "a\nb\n", []any{"old_str", "a\n"}, "b\n"},
		{"insert", "a\nb\n", insert(0, "x\n"), "x\na\nb\n"},
		{"insert", "a\na\na\n", insert(1, "x\ny"), "a\nx\ny\na\na\n"},
		{"insert", "a\nb\n", insert(2, "\n"), "a\nb\n\n"},
		{"insert", "a\nb", insert(2, "x\n"), "a\nb\nx"},
		{"insert", "", insert(0, "x"), "x\n"},
		{"insert", "a\r\nb\r\n", insert(1, "x\ny\n"), "a\r\nx\r\ny\r\nb\r\n"},
		{"insert", "a\r\nb\nc\r\nd\n", insert(1, "x\n"), "a\r\nx\nb\nc\r\nd\n"},
		{"insert", "a\r\nb", insert(2, "x\n"), "a\r\nb\r\nx"},
		{"insert", "\ufeffa\n", insert(0, "x\n"), "\ufeffx\na\n"},
		{"insert", "a\n", []any{"insert_line", 1, "new_str", "x"}, "a\nx\n"},
	}
	files := map[string]string{}
	var steps []step
	for i, c := range cases {
		files[fmt.Sprint(i)] = c.before
		steps = append(steps, step{Call: editor(c.command, fmt.Sprint(i), c.args...)})
	}
	set := agentloop.Open(t, testbox.MakeTree(t, files))
	builtin(t, set, append(steps, step{Call: editor("insert", "0", insert(0, "undone")...)}, step{Call: call("undo")})...)
	for i, c := range cases {
		agentloop.WantFile(t, set, fmt.Sprint(i), c.after)
	}
}

func TestInsertsAtOnceAllLand(t *testing.T) {
	set := agentloop.Open(t, testbox.MakeTree(t, map[string]string{"f": "a\nb\n"}))
	tools, _ := anthropictools.Builtin(set)
	var calls sync.WaitGroup
	for range 5 {
		calls.Go(func() {
			if _, err := tools[1].Execute(t.Context(), editor("insert", "f", "insert_line", 1, "insert_text", "x\n").Arguments); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	agentloop.WantFile(t, set, "f", "a\nx\nx\nx\nx\nx\nb\n")
}

func TestBadCallsChangeNothing(t *testing.T) {
	outside := testbox.MakeTree(t, map[string]string{"secret": "of the host\n"})
	set := agentloop.Open(t, testbox.MakeTree(t, map[string]string{"f": "a\na\nb\n", "binary": "\x00\x01\n", ".env": "KEY=1\n", "d/": ""}))
	long := strings.Repeat("x", 100_000)
	var steps []step
	for _, bad := range []agentloop.Call{
		call("bash"),
		call("bash", "command", 1),
		call("bash", "cmd", "echo > f"),
		call("bash", "command", "echo > f", "timeout_ms", -1),
		call("shell", "command", "echo > f"),
		call("str_replace_based_edit_tool", "command", "view"),
		editor(long, "f"),
		editor("view", ""),
		editor("view", long),
		editor("view", "missing"),
		editor("view", outside+"/secret"),
		editor("view", "f", "view_range", []int{1}),
		editor("view", "f", "view_range", []int{0, 2}),
		editor("view", "f", "view_range", []int{3, 2}),
		editor("view", "f", "view_range", "1-2"),
		editor("create", "f"),
		editor("create", "f", "content", "x"),
		editor("create", "d", "file_text", "x"),
		editor("str_replace", "f", "new_str", "x"),
		editor("str_replace", "f", "old_str", "", "new_str", "x"),
		editor("str_replace", "f", "old_str", "a", "new_str", "x"),
		editor("str_replace", "f", "old_str", "b", "insert_text", "x"),
		editor("insert", "f", "insert_text", "x"),
		editor("insert", "f", "insert_line", 1),
		editor("insert", "f", "insert_line", -1, "insert_text", "x"),
		editor("insert", "f", "insert_line", 4, "insert_text", "x"),
		editor("insert", "missing", "insert_line", 0, "insert_text", "x"),
		editor("insert", "binary", "insert_line", 0, "insert_text", "x"),
		editor("insert", ".env", "insert_line", 0, "insert_text", "x"),
	} {
		steps = append(steps, step{Call: bad, Refused: true, Avoid: texts{"of the host"}})
	}
	builtin(t, set, steps...)
	agentloop.WantNoChanges(t, set)
}
