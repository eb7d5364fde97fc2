package einotools_test

import (
	"context"
	"log"

	"github.com/cloudwego/eino/adk"
	"github.com/cloudwego/eino/components/model"

	"github.com/sandbox/sandbox/agenttools"
	einotools "github.com/sandbox/sandbox/contrib/eino"
)

func ExampleBuiltin() {
	var (
		ctx   = context.Background()
		set   *agenttools.Set // from agenttools.New
		model model.BaseChatModel
	)
	tools, err := einotools.Builtin(ctx, set)
	if err != nil {
		log.Fatal(err)
	}
	agent, err := adk.NewChatModelAgent(ctx, &adk.ChatModelAgentConfig{Name: "coder", Model: model, ToolsConfig: tools})
	if err != nil {
		log.Fatal(err)
	}
	adk.NewRunner(ctx, adk.RunnerConfig{Agent: agent}).Query(ctx, "Make the tests pass.")
}
