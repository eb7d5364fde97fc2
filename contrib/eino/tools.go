package einotools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cloudwego/eino/adk"
	fsmiddleware "github.com/cloudwego/eino/adk/middlewares/filesystem"
	"github.com/cloudwego/eino/components/tool"
	"github.com/cloudwego/eino/compose"
	"github.com/cloudwego/eino/schema"
	"github.com/eino-contrib/jsonschema"

	"github.com/sandbox/sandbox/agenttools"
)

// Tools returns the whole set, as an agent's configuration. Append your own tools to its Tools. A
// graph or a ReAct agent takes its ToolsNodeConfig.
func Tools(set *agenttools.Set) adk.ToolsConfig { return configure(set.Tools()) }

// Builtin returns the tools of eino's file system middleware over [NewBackend], and the set's tools
// for what those do not do: undo, diff and jobs.
func Builtin(ctx context.Context, set *agenttools.Set) (adk.ToolsConfig, error) {
	backend := NewBackend(set)
	middleware, err := fsmiddleware.New(ctx, &fsmiddleware.MiddlewareConfig{Backend: backend, Shell: backend})
	if err != nil {
		return adk.ToolsConfig{}, err
	}
	// Adding its tools to an agent is all that the middleware does.
	_, added, err := middleware.BeforeAgent(ctx, &adk.ChatModelAgentContext{})
	if err != nil {
		return adk.ToolsConfig{}, err
	}
	var tools []agenttools.Tool
	for _, t := range added.Tools {
		checked, err := withChecks(ctx, t)
		if err != nil {
			return adk.ToolsConfig{}, err
		}
		tools = append(tools, checked)
	}
	for _, t := range set.Tools() {
		if slices.Contains([]string{"job_output", "job_kill", "diff", "undo"}, t.Name) {
			tools = append(tools, t)
		}
	}
	return configure(tools), nil
}

func configure(tools []agenttools.Tool) adk.ToolsConfig {
	config := compose.ToolsNodeConfig{
		// A model that asks for an edit and a test run in one message means them in that order.
		ExecuteSequentially: true,
		UnknownToolsHandler: func(_ context.Context, name, _ string) (string, error) {
			return fmt.Sprintf("Error: there is no tool %.80q; use one of those that were offered", name), nil
		},
	}
	for _, t := range tools {
		config.Tools = append(config.Tools, invokable{t})
	}
	return adk.ToolsConfig{ToolsNodeConfig: config}
}

// invokable is a [tool.InvokableTool].
type invokable struct{ inner agenttools.Tool }

func (t invokable) Info(context.Context) (*schema.ToolInfo, error) {
	var parameters jsonschema.Schema
	if err := json.Unmarshal(t.inner.Schema, &parameters); err != nil {
		return nil, err
	}
	return &schema.ToolInfo{Name: t.inner.Name, Desc: t.inner.Description, ParamsOneOf: schema.NewParamsOneOfByJSONSchema(&parameters)}, nil
}

// InvokableRun returns no error but that of ctx, since an error ends the agent.
func (t invokable) InvokableRun(ctx context.Context, arguments string, _ ...tool.Option) (string, error) {
	reply, err := t.inner.Call(ctx, json.RawMessage(arguments))
	if err != nil {
		return "Error: " + err.Error(), ctx.Err()
	}
	return cmp.Or(reply, "[empty]"), nil
}

// withChecks guards one of eino's tools, which take a missing or misspelt argument as empty. That
// would make write_file empty a file, and edit_file delete text.
func withChecks(ctx context.Context, base tool.BaseTool) (agenttools.Tool, error) {
	info, err := base.Info(ctx)
	if err != nil {
		return agenttools.Tool{}, err
	}
	inner, ok := base.(tool.InvokableTool)
	if !ok {
		return agenttools.Tool{}, fmt.Errorf("einotools: eino's tool %s is not invokable", info.Name)
	}
	parameters, err := info.ToJSONSchema()
	if err != nil {
		return agenttools.Tool{}, err
	}
	text, err := json.Marshal(parameters)
	return agenttools.Tool{
		Name: info.Name, Description: info.Desc, Schema: text,
		Call: func(ctx context.Context, arguments json.RawMessage) (string, error) {
			if err := check(parameters, arguments); err != nil {
				return "", fmt.Errorf("%w; call %s again as its schema says", err, info.Name)
			}
			reply, err := inner.InvokableRun(ctx, string(arguments))
			// eino wraps an error in words about its own insides.
			if cause := errors.Unwrap(err); cause != nil {
				err = cause
			}
			return reply, err
		},
	}, err
}

func check(parameters *jsonschema.Schema, arguments json.RawMessage) error {
	var given map[string]json.RawMessage
	if json.Unmarshal(arguments, &given) != nil {
		return errors.New("the arguments are not a JSON object")
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		property, known := parameters.Properties.Get(name)
		if !known {
			return fmt.Errorf("there is no argument %.40q", name)
		}
		if !hasType(given[name], property.Type) {
			return fmt.Errorf("%s needs a JSON %s", name, property.Type)
		}
	}
	// The schemas also require arguments that have defaults, and which models leave out.
	for _, name := range []string{"content", "new_string"} {
		if _, needed := parameters.Properties.Get(name); needed && (given[name] == nil || string(given[name]) == "null") {
			return fmt.Errorf("%s is missing", name)
		}
	}
	return nil
}

// hasType also accepts null.
func hasType(value json.RawMessage, kind string) bool {
	switch kind {
	case "string":
		return json.Unmarshal(value, new(string)) == nil
	case "integer":
		return json.Unmarshal(value, new(int32)) == nil
	case "boolean":
		return json.Unmarshal(value, new(bool)) == nil
	}
	return true
}
