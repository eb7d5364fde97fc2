package openaitools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/param"
	"github.com/openai/openai-go/v3/responses"

	"github.com/sandbox/sandbox/agenttools"
)

// Toolbox offers tools to a model, and answers its calls. [Tools] and [Builtin] make one.
type Toolbox struct {
	// Params defines the tools, for a request of the Responses API. A tool that you delete from
	// it is no longer run, even if a model calls it.
	Params []responses.ToolUnionParam

	set   *agenttools.Set
	tools map[string]agenttools.Tool
}

// Tools returns the whole set as functions, with schemas for strict mode.
func Tools(set *agenttools.Set) *Toolbox {
	box := &Toolbox{set: set, tools: map[string]agenttools.Tool{}}
	for _, tool := range set.Tools() {
		box.tools[tool.Name] = tool
		box.Params = append(box.Params, responses.ToolUnionParam{OfFunction: &responses.FunctionToolParam{
			Name:        tool.Name,
			Description: openai.String(tool.Description),
			Parameters:  strictSchema(tool.Schema),
			Strict:      openai.Bool(true),
		}})
	}
	return box
}

// Builtin returns OpenAI's shell and apply_patch tools, and functions for what those do not do,
// such as undo and diff. It needs a model that has those tools, and the Responses API.
func Builtin(set *agenttools.Set) *Toolbox {
	box := Tools(set)
	box.Params = slices.DeleteFunc(box.Params, func(tool responses.ToolUnionParam) bool {
		return slices.Contains([]string{"shell", "apply_patch", "write_file", "edit_file"}, tool.OfFunction.Name)
	})
	box.Params = append(box.Params,
		responses.ToolUnionParam{OfShell: &responses.FunctionShellToolParam{
			Environment: responses.FunctionShellToolEnvironmentUnionParam{OfLocal: &responses.LocalEnvironmentParam{}},
		}},
		responses.ToolUnionParam{OfApplyPatch: &responses.ApplyPatchToolParam{}},
	)
	return box
}

// strictSchema rewrites a schema for strict mode, in which every argument is required. An optional
// one may be null instead, which the tools take as missing.
func strictSchema(schema json.RawMessage) map[string]any {
	var object struct {
		Properties map[string]map[string]any
		Required   []string
	}
	if err := json.Unmarshal(schema, &object); err != nil {
		panic(err) // agenttools made it
	}
	for name, property := range object.Properties {
		if !slices.Contains(object.Required, name) {
			property["type"] = []any{property["type"], "null"}
		}
	}
	names := append([]string{}, slices.Sorted(maps.Keys(object.Properties))...) // never null
	return map[string]any{"type": "object", "properties": object.Properties, "required": names, "additionalProperties": false}
}

// Run sends a request with the tools added, and answers the model's calls until it makes none.
// It returns that last response. Only ctx limits the number of turns.
//
// params may hold tools that OpenAI runs, such as web search. To offer functions of your own,
// write a loop around [Toolbox.Answer].
func (b *Toolbox) Run(ctx context.Context, client openai.Client, params responses.ResponseNewParams, opts ...option.RequestOption) (*responses.Response, error) {
	if slices.ContainsFunc(params.Tools, func(tool responses.ToolUnionParam) bool {
		return tool.OfFunction != nil || tool.OfCustom != nil || tool.OfNamespace != nil
	}) {
		return nil, errors.New("openaitools: Run adds its own tools, and cannot answer other functions; take them out of params.Tools, or write a loop around Answer")
	}
	params.Tools = slices.Concat(params.Tools, b.Params)
	for {
		response, err := client.Responses.New(ctx, params, opts...)
		if err != nil {
			return nil, err
		}
		if response.Status == responses.ResponseStatusFailed {
			return response, fmt.Errorf("openaitools: the response failed: %s", response.Error.Message)
		}
		answers, err := b.Answer(ctx, response.Output)
		if err != nil || len(answers) == 0 {
			return response, err
		}
		switch {
		case !param.IsOmitted(params.Conversation):
			// The server adds each turn to the conversation.
		case params.Store.Or(true):
			params.PreviousResponseID = openai.String(response.ID)
		default:
			answers = slices.Concat(history(params.Input, response), answers)
		}
		params.Input = responses.ResponseNewParamsInputUnion{OfInputItemList: answers}
	}
}

// history returns a request's input and its response's output, for a server that stores neither.
func history(input responses.ResponseNewParamsInputUnion, response *responses.Response) responses.ResponseInputParam {
	items := slices.Clone(input.OfInputItemList)
	if input.OfString.Valid() {
		items = append(items, responses.ResponseInputItemParamOfMessage(input.OfString.Value, responses.EasyInputMessageRoleUser))
	}
	for _, item := range response.Output {
		items = append(items, param.Override[responses.ResponseInputItemUnionParam](json.RawMessage(item.RawJSON())))
	}
	return items
}

// Answer runs the function, shell and apply_patch calls in a response's output, and returns an
// input item for each. It returns none once the model has finished. The model is told of a call
// that fails or that names an unknown tool, so leave out the calls that you answer yourself.
//
// The only error is that of ctx. It comes with the answers so far.
func (b *Toolbox) Answer(ctx context.Context, output []responses.ResponseOutputItemUnion) (responses.ResponseInputParam, error) {
	var answers responses.ResponseInputParam
	for _, item := range output {
		switch item.Type {
		case "function_call":
			call := item.AsFunctionCall()
			answer := responses.ResponseInputItemParamOfFunctionCallOutput(b.call(ctx, call.Name, call.Arguments))
			answer.OfFunctionCallOutput.CallID = openai.String(call.CallID)
			answers = append(answers, answer)
		case "shell_call":
			// OpenAI has already run a call in one of its own containers.
			if call := item.AsShellCall(); cmp.Or(call.Environment.Type, "local") == "local" {
				answers = append(answers, b.answerShell(ctx, call))
			}
		case "apply_patch_call":
			answers = append(answers, b.answerPatch(ctx, item.AsApplyPatchCall()))
		}
		if err := ctx.Err(); err != nil {
			return answers, err
		}
	}
	return answers, nil
}

// call runs a function, and returns its reply or its error as text.
func (b *Toolbox) call(ctx context.Context, name, arguments string) string {
	tool, known := b.tools[name]
	if !known || !slices.ContainsFunc(b.Params, func(p responses.ToolUnionParam) bool { return p.OfFunction != nil && p.OfFunction.Name == name }) {
		return errorText(notOffered(name))
	}
	reply, err := tool.Call(ctx, json.RawMessage(arguments))
	if err != nil {
		return errorText(err)
	}
	return cmp.Or(reply, "[empty]")
}

func notOffered(name string) error {
	return fmt.Errorf("there is no tool %.80q; use one of those that were offered", name)
}

func errorText(err error) string { return "Error: " + err.Error() }

// errUnfinished answers a call that the model's limit on output cut off. What is left of a command
// or a diff could do something else than was meant.
var errUnfinished = errors.New("the call was cut off, so it did not run; make a shorter one")
