package openaitools

import (
	"context"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/shared"
)

// ChatParams returns the functions in Params, for a request of the Chat Completions API.
func (b *Toolbox) ChatParams() []openai.ChatCompletionToolUnionParam {
	var tools []openai.ChatCompletionToolUnionParam
	for _, tool := range b.Params {
		if f := tool.OfFunction; f != nil {
			tools = append(tools, openai.ChatCompletionFunctionTool(shared.FunctionDefinitionParam{
				Name: f.Name, Description: f.Description, Parameters: f.Parameters, Strict: f.Strict,
			}))
		}
	}
	return tools
}

// AnswerChat is [Toolbox.Answer] for the Chat Completions API. It returns a message for each call,
// to follow the message that made them.
func (b *Toolbox) AnswerChat(ctx context.Context, calls []openai.ChatCompletionMessageToolCallUnion) ([]openai.ChatCompletionMessageParamUnion, error) {
	var answers []openai.ChatCompletionMessageParamUnion
	for _, call := range calls {
		answers = append(answers, openai.ToolMessage(b.call(ctx, call.Function.Name, call.Function.Arguments), call.ID))
		if err := ctx.Err(); err != nil {
			return answers, err
		}
	}
	return answers, nil
}
