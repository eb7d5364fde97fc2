// Example lets an eino agent work on a private copy of the current directory, and prints its
// answer. It needs OPENAI_API_KEY, and OPENAI_BASE_URL for a server other than OpenAI's.
//
//	example "Make the tests pass, and show me the diff."
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/cloudwego/eino-ext/components/model/openai"
	"github.com/cloudwego/eino/adk"
	"github.com/cloudwego/eino/schema"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	einotools "github.com/sandbox/sandbox/contrib/eino"
	"github.com/sandbox/sandbox/rootfs"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: example TASK")
	}
	if err := run(context.Background(), os.Args[1], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, task string, out io.Writer) error {
	sb, err := sandbox.New(sandbox.WithWorkspace(".", rootfs.CopyOnWrite()), sandbox.WithToolchains())
	if err != nil {
		return err
	}
	defer sb.Close()
	session, err := sb.Open(ctx)
	if err != nil {
		return err
	}
	tools := einotools.Tools(agenttools.New(session))

	model, err := openai.NewChatModel(ctx, &openai.ChatModelConfig{
		Model: "gpt-6.2-sol", APIKey: os.Getenv("OPENAI_API_KEY"), BaseURL: os.Getenv("OPENAI_BASE_URL"),
	})
	if err != nil {
		return err
	}
	agent, err := adk.NewChatModelAgent(ctx, &adk.ChatModelAgentConfig{Name: "coder", Model: model, ToolsConfig: tools, MaxIterations: 100})
	if err != nil {
		return err
	}
	events := adk.NewRunner(ctx, adk.RunnerConfig{Agent: agent}).Query(ctx, task)
	for event, more := events.Next(); more; event, more = events.Next() {
		if event.Err != nil {
			return event.Err
		}
		if message, _, err := adk.GetMessage(event); err == nil && message != nil && message.Role == schema.Assistant && message.Content != "" {
			fmt.Fprintln(out, message.Content)
		}
	}
	return nil
}
