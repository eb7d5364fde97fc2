package anthropictools

import (
	"context"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/sandbox/sandbox/agenttools"
)

type readArgs struct {
	FilePath  string `json:"file_path"`
	ViewRange []int  `json:"view_range,omitempty" jsonschema:"the first and the last line, counted from 1; a last line of -1 is the end"`
}

type writeArgs struct {
	FilePath string `json:"file_path"`
	Content  string `json:"content" jsonschema:"the file's whole new text"`
}

type editArgs struct {
	FilePath   string `json:"file_path"`
	OldString  string `json:"old_string" jsonschema:"the exact text to replace"`
	NewString  string `json:"new_string" jsonschema:"the text to put in its place"`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"replace every occurrence"`
}

// AgentToolset returns bash, read, write, edit, glob and grep, which take the arguments of the
// SDK's agenttoolset.BetaAgentToolset20260401. After them come the set's diff and undo, and its
// tools that continue a long reply from an offset. There is nothing to close but the session.
func AgentToolset(set *agenttools.Set) []anthropic.BetaTool {
	return append([]anthropic.BetaTool{
		bash(set),
		define("read", "Read a text file, or a range of its lines.", func(ctx context.Context, args readArgs) (agenttools.Reply, error) {
			reply, _, err := readRange(ctx, set, args.FilePath, args.ViewRange)
			return reply, err
		}),
		define("write", "Create a file, with its directories, or replace its whole text.", func(ctx context.Context, args writeArgs) (agenttools.Reply, error) {
			return set.WriteFile(ctx, agenttools.WriteFileArgs{Path: args.FilePath, Content: args.Content})
		}),
		define("edit", "Replace a piece of text in a file. It must occur only once, unless replace_all is set.", func(ctx context.Context, args editArgs) (agenttools.Reply, error) {
			return set.EditFile(ctx, agenttools.EditFileArgs{Path: args.FilePath, OldText: args.OldString, NewText: args.NewString, ReplaceAll: args.ReplaceAll})
		}),
		// The set's glob and grep already take the toolset's pattern and path.
	}, without(set, "shell", "write_file", "edit_file", "apply_patch")...)
}
