package agenttools

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// ReadFileArgs are the arguments of [Set.ReadFile].
type ReadFileArgs struct {
	Path   string `json:"path" jsonschema:"absolute, or relative to the working directory"`
	Line   int    `json:"line,omitempty" jsonschema:"the line to start at, counted from 1"`
	Lines  int    `json:"lines,omitempty" jsonschema:"at most this many lines"`
	Offset int64  `json:"offset,omitempty" jsonschema:"the byte to start at, for the next part"`
}

// WriteFileArgs are the arguments of [Set.WriteFile].
type WriteFileArgs struct {
	Path    string `json:"path" jsonschema:"absolute, or relative to the working directory"`
	Content string `json:"content" jsonschema:"the file's whole new text"`
}

// EditFileArgs are the arguments of [Set.EditFile].
type EditFileArgs struct {
	Path       string `json:"path" jsonschema:"absolute, or relative to the working directory"`
	OldText    string `json:"old_text" jsonschema:"the exact text to replace, with enough around it to occur only once"`
	NewText    string `json:"new_text" jsonschema:"the text to put in its place"`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"replace every occurrence"`
}

// ApplyPatchArgs are the arguments of [Set.ApplyPatch].
type ApplyPatchArgs struct {
	Patch string `json:"patch" jsonschema:"a unified diff, or a patch that starts with *** Begin Patch"`
}

// GlobArgs are the arguments of [Set.Glob].
type GlobArgs struct {
	Pattern        string `json:"pattern" jsonschema:"such as *.go, src/**/*.{ts,tsx} or cmd/*/main.go; without a slash it matches names at any depth"`
	Path           string `json:"path,omitempty" jsonschema:"the directory to search; by default the working directory"`
	IncludeIgnored bool   `json:"include_ignored,omitempty" jsonschema:"also list what .gitignore and .ignore files exclude"`
	Offset         int    `json:"offset,omitempty" jsonschema:"how many results to skip, for the next part"`
}

// GrepArgs are the arguments of [Set.Grep].
type GrepArgs struct {
	Pattern        string `json:"pattern" jsonschema:"a regular expression in RE2 syntax, matched against each line"`
	Path           string `json:"path,omitempty" jsonschema:"the directory or file to search; by default the working directory"`
	Glob           string `json:"glob,omitempty" jsonschema:"only files that match, such as *.go or src/**/*.{ts,tsx}"`
	IgnoreCase     bool   `json:"ignore_case,omitempty" jsonschema:"match upper and lower case alike"`
	Literal        bool   `json:"literal,omitempty" jsonschema:"the pattern is plain text"`
	FilesOnly      bool   `json:"files_only,omitempty" jsonschema:"list only the names of the files that match"`
	IncludeIgnored bool   `json:"include_ignored,omitempty" jsonschema:"also search what .gitignore and .ignore files exclude"`
	Context        int    `json:"context,omitempty" jsonschema:"how many lines to show before and after each match"`
	Offset         int    `json:"offset,omitempty" jsonschema:"how many results to skip, for the next part"`
}

// Found is the reply to a search.
type Found struct {
	Reply
	// Matches are the results that Text shows, without the lines around them.
	Matches []Match
}

// Match is a file that a search found, or a line in one.
type Match struct {
	// Path starts with the path that was searched, so the other tools take it as it is.
	Path string
	// Line counts from 1. It is 0, and Text is empty, if the result is a whole file.
	Line int
	Text string
}

// ReadFile returns a page of a text file.
func (s *Set) ReadFile(ctx context.Context, args ReadFileArgs) (Reply, error) {
	notes := s.look(ctx)
	data, err := s.session.ReadFile(ctx, args.Path)
	if err != nil {
		return Reply{}, err
	}
	lines := strings.SplitAfter(string(data[max(0, min(args.Offset, int64(len(data)))):]), "\n")
	lines = lines[min(max(args.Line-1, 0), len(lines)):]
	if args.Lines > 0 {
		lines = lines[:min(args.Lines, len(lines))]
	}
	return Reply{Text: strings.Join(lines, ""), Notes: notes}, nil
}

// WriteFile creates or replaces a file.
func (s *Set) WriteFile(ctx context.Context, args WriteFileArgs) (Reply, error) {
	notes, err := s.edit(ctx, "write_file "+args.Path, []string{args.Path}, func() error {
		return s.session.WriteFile(ctx, args.Path, []byte(args.Content), 0o666)
	})
	if err != nil {
		return Reply{}, err
	}
	return Reply{Text: fmt.Sprintf("wrote %d bytes to %s", len(args.Content), args.Path), Notes: notes}, nil
}

// EditFile replaces a piece of a file's text.
func (s *Set) EditFile(ctx context.Context, args EditFileArgs) (Reply, error) {
	notes, err := s.edit(ctx, "edit_file "+args.Path, []string{args.Path}, func() error {
		data, err := s.session.ReadFile(ctx, args.Path)
		if err != nil {
			return err
		}
		if n := strings.Count(string(data), args.OldText); n == 0 || n > 1 && !args.ReplaceAll {
			return fmt.Errorf("old_text occurs %d times", n)
		}
		return s.session.WriteFile(ctx, args.Path, []byte(strings.ReplaceAll(string(data), args.OldText, args.NewText)), 0o666)
	})
	if err != nil {
		return Reply{}, err
	}
	return Reply{Text: "edited " + args.Path, Notes: notes}, nil
}

// ApplyPatch changes files as a patch says.
func (s *Set) ApplyPatch(context.Context, ApplyPatchArgs) (Reply, error) {
	return Reply{}, errors.ErrUnsupported
}

// Glob lists the files whose names match a pattern.
func (s *Set) Glob(context.Context, GlobArgs) (Found, error) { return Found{}, errors.ErrUnsupported }

// Grep lists the lines that match a pattern.
func (s *Set) Grep(context.Context, GrepArgs) (Found, error) { return Found{}, errors.ErrUnsupported }

func (s *Set) fileTools() []Tool {
	return []Tool{
		define("read_file", "Read a text file. A long one comes in parts, and a note at the end says how to get the next.", s.ReadFile).readOnly(),
		define("write_file", "Create a file, with its directories, or replace its whole text. To change part of a file, use edit_file.", s.WriteFile),
		define("edit_file", "Replace a piece of text in a file. old_text must match exactly, indentation included, and only once unless replace_all is set. The file keeps its line ends.", s.EditFile),
		define("apply_patch", "Add, change, move and delete files with one patch: a unified diff, or the format that starts with *** Begin Patch. Hunks are found by their lines, so give about three unchanged lines around each change. If any part fails, no file changes.", s.ApplyPatch),
	}
}

func (s *Set) searchTools() []Tool {
	return []Tool{
		define("glob", "List the files whose names match a pattern, in order of path. Skips .git and what ignore files exclude.", s.Glob).readOnly(),
		define("grep", "Search the text of files, and list each matching line as path:line:text. Skips binary files, .git and what ignore files exclude.", s.Grep).readOnly(),
	}
}
