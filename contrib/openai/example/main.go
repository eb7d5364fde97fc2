// Example lets an OpenAI model work on a private copy of the current directory, and prints its
// answer. It needs OPENAI_API_KEY.
//
//	example "Make the tests pass, and show me the diff."
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	openaitools "github.com/sandbox/sandbox/contrib/openai"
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
	tools := openaitools.Tools(agenttools.New(session))

	response, err := tools.Run(ctx, openai.NewClient(), responses.ResponseNewParams{
		Model: openai.ChatModelGPT6_2Sol,
		Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(task)},
	})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, response.OutputText())
	return err
}
