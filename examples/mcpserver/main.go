// Mcpserver confines an untrusted MCP server with Wrap, and talks to it through
// the MCP SDK's CommandTransport. The server reads any file that it is asked
// for, and the sandbox keeps it to one directory.
//
//	go run ./examples/mcpserver docs docs/adopting.md ~/.profile
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbox/sandbox"
)

func main() {
	var err error
	switch {
	case os.Getenv(serveVar) != "":
		err = serve(context.Background())
	case len(os.Args) < 3:
		log.Fatal("usage: mcpserver DIR FILE...")
	default:
		err = run(context.Background(), os.Stdout, os.Args[2:], sandbox.WithReadOnly(os.Args[1]))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, files []string, policy ...sandbox.Option) error {
	server, err := os.Executable() // a real client would run npx, uvx or a downloaded server
	if err != nil {
		return err
	}
	sb, err := sandbox.New(append(policy, sandbox.WithReadOnly(server))...)
	if err != nil {
		return err
	}
	defer sb.Close()

	cmd := exec.CommandContext(ctx, server)
	cmd.Env, cmd.Stderr = []string{serveVar + "=1"}, os.Stderr
	if err := sb.Wrap(cmd); err != nil { // the only step that an MCP client has to add
		return err
	}

	client := mcp.NewClient(&mcp.Implementation{Name: "host", Version: "1"}, nil)
	session, err := client.Connect(ctx, &mcp.CommandTransport{Command: cmd}, nil)
	if err != nil {
		return err
	}
	defer session.Close()

	for _, file := range files {
		path, err := filepath.Abs(file)
		if err != nil {
			return err
		}
		res, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "first_line", Arguments: request{Path: path}})
		if err != nil {
			return err
		}
		for _, content := range res.Content {
			if text, ok := content.(*mcp.TextContent); ok {
				fmt.Fprintf(out, "%s: %q\n", file, text.Text)
			}
		}
	}
	return session.Close()
}
