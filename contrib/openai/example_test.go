package openaitools_test

import (
	"context"
	"log"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"

	"github.com/sandbox/sandbox/agenttools"
	openaitools "github.com/sandbox/sandbox/contrib/openai"
)

func ExampleToolbox_Answer() {
	var (
		ctx    = context.Background()
		client = openai.NewClient()
		set    *agenttools.Set             // from agenttools.New
		params responses.ResponseNewParams // with a model and a task
	)
	tools := openaitools.Builtin(set)
	params.Tools = tools.Params
	for range 100 {
		response, err := client.Responses.New(ctx, params)
		if err != nil {
			log.Fatal(err)
		}
		input, err := tools.Answer(ctx, response.Output)
		if err != nil || len(input) == 0 {
			break
		}
		params.PreviousResponseID = openai.String(response.ID)
		params.Input = responses.ResponseNewParamsInputUnion{OfInputItemList: input}
	}
}
