package anthropictools

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/agent/toolargs"
)

// Tools returns the whole set, for a tool runner.
func Tools(set *agenttools.Set) []anthropic.BetaTool { return without(set) }

// Builtin returns Anthropic's bash tool and text editor, and the set's tools for what those do not
// do, such as undo and diff. Add the definitions to the Tools of the runner's parameters. Without
// them the two still work, but as ordinary tools that the model was not trained on.
func Builtin(set *agenttools.Set) (tools []anthropic.BetaTool, definitions []anthropic.BetaToolUnionParam) {
	tools = append([]anthropic.BetaTool{bash(set), editor(set)}, without(set, "shell", "write_file", "edit_file", "apply_patch")...)
	return tools, []anthropic.BetaToolUnionParam{
		{OfBashTool20250124: &anthropic.BetaToolBash20250124Param{}},
		{OfTextEditor20250728: &anthropic.BetaToolTextEditor20250728Param{}},
	}
}

func without(set *agenttools.Set, names ...string) (tools []anthropic.BetaTool) {
	for _, t := range set.Tools() {
		if !slices.Contains(names, t.Name) {
			tools = append(tools, tool{t})
		}
	}
	return tools
}

// tool is an [anthropic.BetaTool].
type tool struct{ inner agenttools.Tool }

func (t tool) Name() string        { return t.inner.Name }
func (t tool) Description() string { return t.inner.Description }

func (t tool) InputSchema() anthropic.BetaToolInputSchemaParam {
	var object struct {
		Properties json.RawMessage
		Required   []string
	}
	if err := json.Unmarshal(t.inner.Schema, &object); err != nil {
		panic(err) // it was made from a struct's tags
	}
	return anthropic.BetaToolInputSchemaParam{
		Properties: object.Properties, Required: object.Required, ExtraFields: map[string]any{"additionalProperties": false},
	}
}

func (t tool) Execute(ctx context.Context, input json.RawMessage) ([]anthropic.BetaToolResultBlockParamContentUnion, error) {
	text, err := t.inner.Call(ctx, input)
	if err != nil {
		return nil, err // the runner sets is_error
	}
	// The API refuses a blank text block.
	if strings.TrimSpace(text) == "" {
		text += "[no text]"
	}
	return []anthropic.BetaToolResultBlockParamContentUnion{{OfText: &anthropic.BetaTextBlockParam{Text: text}}}, nil
}

// define makes a tool that checks its arguments as strictly as the set's own do.
func define[A any](name, description string, call func(context.Context, A) (agenttools.Reply, error)) anthropic.BetaTool {
	schema := toolargs.Schema[A]()
	text, err := json.Marshal(schema)
	if err != nil {
		panic(err) // A is one of this package's own types
	}
	return tool{agenttools.Tool{Name: name, Description: description, Schema: text, Call: toolargs.Bind(name, schema, call)}}
}

type bashArgs struct {
	Command   string `json:"command,omitempty" jsonschema:"the script to run"`
	Restart   bool   `json:"restart,omitempty" jsonschema:"first forget the shell's directory, variables and functions"`
	TimeoutMs int64  `json:"timeout_ms,omitempty" jsonschema:"end the command after this many milliseconds"`
}

// bash serves both the built-in tool and the toolset's, which only adds timeout_ms.
func bash(set *agenttools.Set) anthropic.BetaTool {
	return define("bash", "Run a command in the sandbox. The working directory, variables and functions last from call to call.",
		func(ctx context.Context, args bashArgs) (agenttools.Reply, error) {
			if args.TimeoutMs < 0 {
				return agenttools.Reply{}, errors.New("timeout_ms is negative; give a number above 0, or leave it out")
			}
			if args.Restart {
				if err := set.ResetShell(ctx); err != nil {
					return agenttools.Reply{}, err
				}
				if strings.TrimSpace(args.Command) == "" {
					return agenttools.Reply{Text: "restarted the shell in " + set.Session().Workdir()}, nil
				}
			}
			out, err := set.Shell(ctx, agenttools.ShellArgs{Command: args.Command, TimeoutSeconds: float64(args.TimeoutMs) / 1000})
			return out.Reply, err
		})
}
