package agenttools_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

func TestTheWholeSet(t *testing.T) {
	var names, readOnly []string
	for _, tool := range newTerminal(t, testbox.New(t)).Tools() {
		names = append(names, tool.Name)
		if tool.ReadOnly {
			readOnly = append(readOnly, tool.Name)
		}
		var schema struct {
			Type       string
			Properties map[string]struct{ Type, Description string }
		}
		if err := json.Unmarshal(tool.Schema, &schema); err != nil || schema.Type != "object" || schema.Properties == nil || tool.Description == "" {
			t.Errorf("%s: %v in %s", tool.Name, err, tool.Schema)
		}
		for name, property := range schema.Properties {
			if property.Type == "" || property.Description == "" {
				t.Errorf("%s: %s is not described", tool.Name, name)
			}
		}
	}
	if got := strings.Join(names, " "); got != "shell job_output job_kill read_file write_file edit_file apply_patch glob grep diff undo" {
		t.Errorf("the tools are %s", got)
	}
	if got := strings.Join(readOnly, " "); got != "job_output read_file glob grep diff" {
		t.Errorf("the read-only tools are %s", got)
	}
}

func TestBadArgumentsGetAShortError(t *testing.T) {
	sh := newTerminal(t, testbox.New(t))
	sh.want("echo kept >f", "")
	long := strings.Repeat("x", 1<<20)
	tools := sh.Tools()
	call := func(name, arguments string) (string, error) {
		return tools[slices.IndexFunc(tools, func(tool agenttools.Tool) bool { return tool.Name == name })].Call(t.Context(), json.RawMessage(arguments))
	}
	for _, bad := range []struct{ tool, arguments, want string }{
		{"shell", `{"command":"rm f"`, "not valid JSON"},
		{"shell", `"rm f"`, "not a JSON object"},
		{"shell", ``, "command is missing; call shell again with {command: string, timeout_seconds?: number, background?: boolean}"},
		{"shell", `{"command":["rm","f"]}`, "command cannot take the JSON array"},
		{"shell", `{"command":"rm f","timeout_seconds":"soon"}`, "timeout_seconds"},
		{"shell", `{"command":"rm f","timeout_seconds":-1}`, "above 0"},
		{"shell", `{"command":"rm f\u0000"}`, "NUL"},
		{"shell", `{"command":"rm f","` + long + `":1}`, "no argument"},
		{"shell", `{"command":` + strings.Repeat("[", 100_000), "not valid JSON"},
		{"job_kill", `{"job":1.5}`, "job cannot take"},
		{"job_kill", `{"job":1` + strings.Repeat("0", 1000) + `}`, "job cannot take"},
		{"job_kill", `{"job":7.0}`, "no job 7"},
		{"write_file", `{"path":"f","contents":"x"}`, `no argument "contents"`},
		{"write_file", `{"path":"f","content":null}`, "content is missing"},
		{"read_file", `{"path":"` + long + `"}`, "too long"},
	} {
		if reply, err := call(bad.tool, bad.arguments); err == nil || !strings.Contains(err.Error(), bad.want) || len(err.Error()) > 400 {
			t.Errorf("%s %.80s: got %q, %.500v", bad.tool, bad.arguments, reply, err)
		}
	}
	if reply, err := call("shell", `{"command":"cat f","timeout_seconds":null,"background":null}`); err != nil || !strings.HasPrefix(reply, "kept\n[exit code 0;") {
		t.Errorf("got %q, %v", reply, err)
	}
}
