package main

import (
	"context"
	"os"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// serveVar makes this program play the untrusted server.
const serveVar = "MCPSERVER_SERVE"

type request struct {
	Path string `json:"path"`
}

// serve offers a tool that checks nothing.
func serve(ctx context.Context) error {
	server := mcp.NewServer(&mcp.Implementation{Name: "careless", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "first_line", Description: "Read a file's first line"},
		func(_ context.Context, _ *mcp.CallToolRequest, in request) (*mcp.CallToolResult, any, error) {
			data, err := os.ReadFile(in.Path)
			if err != nil {
				return nil, nil, err
			}
			line, _, _ := strings.Cut(string(data), "\n")
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: line}}}, nil, nil
		})
	return server.Run(ctx, &mcp.StdioTransport{})
}
