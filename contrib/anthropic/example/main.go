// Example lets Claude work on a private copy of the current directory, and prints its answer. It
// needs ANTHROPIC_API_KEY.
//
//	example "Make the tests pass, and show me the diff."
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	anthropictools "github.com/sandbox/sandbox/contrib/anthropic"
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
	tools := anthropictools.Tools(agenttools.New(session))

	client := anthropic.NewClient()
	runner := client.Beta.Messages.NewToolRunner(tools, anthropic.BetaToolRunnerParams{
		BetaMessageNewParams: anthropic.BetaMessageNewParams{
			Model:     anthropic.ModelClaudeSonnet5_6,
			MaxTokens: 8192,
			Messages:  []anthropic.BetaMessageParam{anthropic.NewBetaUserMessage(anthropic.NewBetaTextBlock(task))},
		},
	})
	message, err := runner.RunToCompletion(ctx)
	if err != nil {
		return err
	}
	for _, block := range message.Content {
		if block.Type == "text" {
			fmt.Fprintln(out, block.Text)
		}
	}
	return nil
}
