package openaitools_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/sandbox/sandbox/agenttools"
	openaitools "github.com/sandbox/sandbox/contrib/openai"
	"github.com/sandbox/sandbox/internal/test/agentloop"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

type (
	step  = agentloop.Step
	texts = []string
)

var call = agentloop.NewCall

func shell(commands ...string) agentloop.Call { return call("shell_call", "commands", commands) }

func patch(kind, path, diff string) agentloop.Call {
	return call("apply_patch_call", "type", kind+"_file", "path", path, "diff", diff)
}

type request struct {
	Previous string `json:"previous_response_id"`
	Input    json.RawMessage
	Tools    []struct {
		Type, Name  string
		Strict      bool
		Environment struct{ Type string }
		Parameters  struct {
			Properties           map[string]struct{ Type json.RawMessage }
			Required             []string
			AdditionalProperties *bool
		}
	}
}

func client(model *agentloop.Model) openai.Client {
	return openai.NewClient(option.WithBaseURL(model.URL), option.WithAPIKey("dummy"))
}

// converse has Run go through the steps, and returns the requests that it sent.
func converse(t *testing.T, tools *openaitools.Toolbox, params responses.ResponseNewParams, steps ...step) (requests []request) {
	t.Helper()
	model := agentloop.Serve(t, agentloop.Responses, steps)
	params.Input.OfString = openai.String("Make the test pass.")
	response, err := tools.Run(t.Context(), client(model), params)
	if err != nil || response.OutputText() != agentloop.Farewell {
		t.Fatalf("got %v, %v", response, err)
	}
	for _, body := range model.Requests() {
		var r request
		if err := json.Unmarshal(body, &r); err != nil {
			t.Fatal(err)
		}
		requests = append(requests, r)
	}
	return requests
}

func builtin(t *testing.T, set *agenttools.Set, steps ...step) []request {
	t.Helper()
	return converse(t, openaitools.Builtin(set), responses.ResponseNewParams{}, steps...)
}

func TestLoopWithFunctions(t *testing.T) {
	set := agentloop.Open(t, agentloop.Workspace(t))
	requests := converse(t, openaitools.Tools(set), responses.ResponseNewParams{}, append(agentloop.Script(agentloop.Functions),
		// This is how a model in strict mode leaves arguments out.
		step{Call: call("shell", "command", "echo ran", "timeout_seconds", nil, "background", nil), Want: texts{"ran"}},
	)...)
	if got := requests[1].Previous; got != "resp_call_0" {
		t.Errorf("the second request follows %q", got)
	}
	if got := len(requests[1].Tools); got != len(set.Tools()) {
		t.Errorf("%d tools were offered", got)
	}
	for _, tool := range requests[0].Tools {
		p := tool.Parameters
		if !tool.Strict || p.AdditionalProperties == nil || *p.AdditionalProperties || p.Properties == nil || p.Required == nil ||
			!slices.Equal(p.Required, slices.Sorted(maps.Keys(p.Properties))) {
			t.Errorf("%s breaks the rules of strict mode: %+v", tool.Name, tool)
		}
		if tool.Name == "shell" {
			if got := string(p.Properties["command"].Type) + string(p.Properties["background"].Type); got != `"string"["boolean","null"]` {
				t.Errorf("shell's types are %s", got)
			}
		}
	}
}

func TestLoopWithBuiltinTools(t *testing.T) {
	requests := builtin(t, agentloop.Open(t, agentloop.Workspace(t)), agentloop.Script(agentloop.Dialect{
		Read: agentloop.Functions.Read,
		Edit: func(path, oldLine, newLine string) agentloop.Call {
			return patch("update", path, "@@\n add() {\n-"+oldLine+"\n+"+newLine+"\n }\n")
		},
		Run: func(command string) agentloop.Call { return shell(command) },
	})...)
	var names []string
	for _, tool := range requests[0].Tools {
		names = append(names, strings.TrimSpace(tool.Type+" "+tool.Name+tool.Environment.Type))
	}
	slices.Sort(names)
	want := texts{"apply_patch", "function diff", "function glob", "function grep", "function job_kill", "function job_output", "function read_file", "function undo", "shell local"}
	if !slices.Equal(names, want) {
		t.Errorf("offered %q, want %q", names, want)
	}
}

func TestLoopWithChatCompletions(t *testing.T) {
	tools := openaitools.Tools(agentloop.Open(t, agentloop.Workspace(t)))
	model := agentloop.Serve(t, agentloop.ChatCompletions, agentloop.Script(agentloop.Functions))
	c := client(model)
	params := openai.ChatCompletionNewParams{Tools: tools.ChatParams(), Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Make the test pass.")}}
	for more := true; more; {
		completion, err := c.Chat.Completions.New(t.Context(), params)
		if err != nil {
			t.Fatal(err)
		}
		message := completion.Choices[0].Message
		answers, err := tools.AnswerChat(t.Context(), message.ToolCalls)
		if err != nil {
			t.Fatal(err)
		}
		params.Messages, more = append(append(params.Messages, message.ToParam()), answers...), len(answers) > 0
	}
	if got := strings.Count(string(model.Requests()[0]), `"strict":true`); got != len(tools.Params) {
		t.Errorf("%d functions were offered", got)
	}
}

func TestRunCarriesTheConversation(t *testing.T) {
	tools := openaitools.Builtin(agentloop.Open(t, t.TempDir()))
	for want, params := range map[string]responses.ResponseNewParams{
		"shell_call_output": {Conversation: responses.ResponseNewParamsConversationUnion{OfString: openai.String("conv")}},
		"user shell_call shell_call_output shell_call shell_call_output": {Store: openai.Bool(false)},
	} {
		last := converse(t, tools, params, step{Call: shell(":")}, step{Call: shell(":")})[2]
		var items []struct{ Type, Role string }
		if err := json.Unmarshal(last.Input, &items); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, item := range items {
			got = append(got, item.Type+item.Role)
		}
		if strings.Join(got, " ") != want || last.Previous != "" {
			t.Errorf("sent %q after %q, want %q", got, last.Previous, want)
		}
	}
}

func TestShell(t *testing.T) {
	const spin = "echo begun; while :; do :; done"
	requests := builtin(t, agentloop.Open(t, t.TempDir()),
		step{
			Call: call("shell_call", "commands", texts{"i=0; while [ $i -lt 1000 ]; do i=$((i+1)); echo $i; done"}, "max_output_length", 200),
			Want: texts{`"stdout":"1\n2\n`, "characters cut", `999\n1000\n"`}, Avoid: texts{`\n500\n`},
		},
		step{Call: shell("X=1; echo first; exit 3", "echo second $X"), Want: texts{`"exit_code":3`, "first", `"exit_code":0`, "second 1"}},
		step{
			Call: call("shell_call", "commands", texts{spin, "echo later"}, "timeout_ms", 100, "max_output_length", nil),
			Want: texts{`"outcome":{"type":"timeout"}`, "did not run"}, Avoid: texts{"later"},
		},
	)
	if !strings.Contains(string(requests[1].Input), `"max_output_length":200`) {
		t.Errorf("the limit was not sent back: %s", requests[1].Input)
	}
	builtin(t, agentloop.Open(t, t.TempDir(), agenttools.WithDetachAfter(50*time.Millisecond)),
		step{Call: shell(spin), Want: texts{`"type":"timeout"`, "job 1"}},
		step{Call: call("job_kill", "job", 1)},
	)
}

func TestPatches(t *testing.T) {
	set := agentloop.Open(t, testbox.MakeTree(t, map[string]string{
		"crlf": "a\r\nb\r\n", "gone": "x\n", "kept": "x\n", "about patches": "*** Delete File: kept\n*** End Patch\nold\n",
	}))
	builtin(t, set,
		step{Call: patch("create", "new/file", "+one\n+\n+*** Delete File: kept")},
		step{Call: patch("create", "empty", "")},
		step{Call: patch("update", "crlf", "@@\r\n a\r\n-b\r\n+c\r\n*** End of File\r\n")},
		step{Call: patch("update", "about patches", "@@\n *** Delete File: kept\n *** End Patch\n-old\n+new\n")},
		step{Call: call("apply_patch_call", "type", "delete_file", "path", "gone")},
		step{Call: call("read_file", "path", "gone"), Refused: true},
		step{Call: call("undo")},
	)
	for name, want := range map[string]string{
		"new/file": "one\n\n*** Delete File: kept\n", "empty": "", "crlf": "a\r\nc\r\n", "gone": "x\n", "kept": "x\n",
		"about patches": "*** Delete File: kept\n*** End Patch\nnew\n",
	} {
		agentloop.WantFile(t, set, name, want)
	}
}

func TestBadCallsChangeNothing(t *testing.T) {
	set := agentloop.Open(t, testbox.MakeTree(t, map[string]string{"f": "a\n", "other": "b\n"}))
	long := strings.Repeat("x", 100_000)
	var steps []step
	for _, bad := range []agentloop.Call{
		patch("create", "new\n+x\n*** Delete File: other", ""),
		patch("delete", "f\n*** Delete File: other", ""),
		patch("delete", "f\r", ""),
		patch("delete", " f", ""),
		patch("delete", "", ""),
		patch("delete", long, ""),
		patch("create", "new", "+x\n*** Delete File: other\n"),
		patch("create", "new", "+x\n *** Delete File: other\n"),
		patch("create", "new", "no plus\n"),
		patch("update", "f", "*** Move to: other\n@@\n-a\n+c\n"),
		patch("update", "f", "@@\n-a\n+c\n*** End Patch\n*** Begin Patch\n*** Delete File: other\n"),
		patch("update", "f", "@@\n-a\n+c\n *** Delete File: other\n"),
		patch("update", "f", long),
		patch("update", "missing", "@@\n-a\n+c\n"),
		patch(long, "f", ""),
		call("apply_patch_call", "type", "create_file", "path", "f"),
		call("apply_patch_call", "type", "create_file", "path", 1, "diff", "+x"),
		shell(),
		shell("", "echo > f"),
		call("shell_call", "commands", "echo > f"),
		call("shell_call", "commands", texts{"echo > f"}, "timeout_ms", -1),
		call("shell_call", "commands", texts{"echo > f"}, "max_output_length", "all"),
		call(long),
		call("write_file", "path", "f", "content", ""), // in the set, but not offered
		{Tool: "read_file", Arguments: []byte(`{"path": `)},
	} {
		steps = append(steps, step{Call: bad, Refused: true})
	}
	builtin(t, set, steps...)
	// Nor do the built-in tools run where they were not offered.
	converse(t, openaitools.Tools(set), responses.ResponseNewParams{},
		step{Call: shell("echo > f"), Refused: true}, step{Call: patch("delete", "f", ""), Refused: true})
	agentloop.WantNoChanges(t, set)
}

func TestAnswerRunsOnlyWhatIsMeantForIt(t *testing.T) {
	set := agentloop.Open(t, t.TempDir())
	tools := openaitools.Builtin(set)
	var output []responses.ResponseOutputItemUnion
	if err := json.Unmarshal([]byte(`[
		{"type": "reasoning"},
		{"type": "shell_call", "call_id": "hosted", "environment": {"type": "container_reference"}, "action": {"commands": ["echo > f"]}},
		{"type": "shell_call", "call_id": "cut", "status": "incomplete", "action": {"commands": ["echo > f"]}},
		{"type": "apply_patch_call", "call_id": "cut too", "status": "incomplete", "operation": {"type": "create_file", "path": "f", "diff": "+x"}}
	]`), &output); err != nil {
		t.Fatal(err)
	}
	answers, err := tools.Answer(t.Context(), output)
	if err != nil || len(answers) != 2 || answers[0].OfShellCallOutput.CallID != "cut" || answers[1].OfApplyPatchCallOutput.Status != "failed" {
		t.Errorf("got %+v, %v", answers, err)
	}
	agentloop.WantNoChanges(t, set)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := tools.Answer(ctx, output); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancel: %v", err)
	}
}
