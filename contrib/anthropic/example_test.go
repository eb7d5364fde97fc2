package anthropictools_test

import (
	"context"
	"log"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/sandbox/sandbox/agenttools"
	anthropictools "github.com/sandbox/sandbox/contrib/anthropic"
)

func ExampleBuiltin() {
	var (
		ctx    = context.Background()
		client = anthropic.NewClient()
		set    *agenttools.Set                // from agenttools.New
		params anthropic.BetaToolRunnerParams // with a model and a task
	)
	tools, definitions := anthropictools.Builtin(set)
	params.Tools = definitions
	message, err := client.Beta.Messages.NewToolRunner(tools, params).RunToCompletion(ctx)
	if err != nil {
		log.Fatal(err)
	}
	log.Print(message.Content)
}
