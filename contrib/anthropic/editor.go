package anthropictools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/sandbox/sandbox/agenttools"
)

// maxEntries bounds the view of a directory.
const maxEntries = 500

// editorArgs has pointers where an empty value and a missing one differ.
type editorArgs struct {
	Command    string  `json:"command" jsonschema:"view, create, str_replace or insert"`
	Path       string  `json:"path"`
	ViewRange  []int   `json:"view_range,omitempty" jsonschema:"for view: the first and the last line, counted from 1; a last line of -1 is the end"`
	FileText   *string `json:"file_text,omitempty" jsonschema:"for create: the file's whole text"`
	OldStr     *string `json:"old_str,omitempty" jsonschema:"for str_replace: the exact text to replace, which occurs only once"`
	NewStr     *string `json:"new_str,omitempty" jsonschema:"for str_replace: the text to put in its place"`
	InsertLine *int    `json:"insert_line,omitempty" jsonschema:"for insert: the line that the text follows, or 0 for the start"`
	InsertText *string `json:"insert_text,omitempty" jsonschema:"for insert: the lines to add"`
}

func editor(set *agenttools.Set) anthropic.BetaTool {
	// The runner makes a message's calls at the same time, and insert reads before it writes.
	var mu sync.Mutex
	return define("str_replace_based_edit_tool", "View a file or a directory, create a file, replace text in one, or insert lines.",
		func(ctx context.Context, args editorArgs) (agenttools.Reply, error) {
			mu.Lock()
			defer mu.Unlock()
			return args.run(ctx, set)
		})
}

func (a editorArgs) run(ctx context.Context, set *agenttools.Set) (agenttools.Reply, error) {
	var needs string
	switch a.Command {
	case "view":
		return view(ctx, set, a.Path, a.ViewRange)
	case "create":
		if a.FileText != nil {
			return set.WriteFile(ctx, agenttools.WriteFileArgs{Path: a.Path, Content: *a.FileText})
		}
		needs = "file_text"
	case "str_replace":
		// Leaving out new_str deletes the old text, but not if the new text is under another name.
		if a.OldStr != nil && (a.NewStr != nil || a.FileText == nil && a.InsertText == nil) {
			return set.EditFile(ctx, agenttools.EditFileArgs{Path: a.Path, OldText: *a.OldStr, NewText: *cmp.Or(a.NewStr, new(""))})
		}
		needs = "old_str and new_str"
	case "insert":
		// Earlier versions of the tool have the text in new_str.
		if text := cmp.Or(a.InsertText, a.NewStr); a.InsertLine != nil && text != nil && *text != "" {
			return insert(ctx, set, a.Path, *a.InsertLine, *text)
		}
		needs = "insert_line and insert_text"
	default:
		return agenttools.Reply{}, fmt.Errorf("there is no command %.40q; use view, create, str_replace or insert, or the tool undo", a.Command)
	}
	return agenttools.Reply{}, fmt.Errorf("%s needs %s", a.Command, needs)
}

// readRange returns a page of a view_range, and the number of its first line. A last line below 1
// stands for the file's.
func readRange(ctx context.Context, set *agenttools.Set, path string, lines []int) (reply agenttools.Reply, first int, err error) {
	if len(lines) == 0 {
		lines = []int{1, -1}
	}
	if len(lines) != 2 || lines[0] < 1 || lines[1] > 0 && lines[1] < lines[0] {
		return reply, 0, errors.New("view_range needs a first and a last line, counted from 1, such as [10, 20]; a last line of -1 is the end")
	}
	page := agenttools.ReadFileArgs{Path: path, Line: lines[0]}
	if lines[1] > 0 {
		page.Lines = lines[1] - lines[0] + 1
	}
	reply, err = set.ReadFile(ctx, page)
	if len(reply.Notes) > 0 && reply.Text != "" {
		reply.Notes = append(reply.Notes, "line and offset are arguments of read_file; this tool takes view_range")
	}
	return reply, page.Line, err
}

// view numbers a file's lines, since insert and view_range go by those numbers.
func view(ctx context.Context, set *agenttools.Set, path string, lines []int) (agenttools.Reply, error) {
	// This also takes in the host's edits, so it comes first even for a directory.
	reply, number, err := readRange(ctx, set, path, lines)
	if err != nil {
		if info, statErr := set.Session().Stat(ctx, path); path != "" && statErr == nil && info.IsDir() {
			return viewDirectory(ctx, set, path)
		}
		return reply, err
	}
	var numbered strings.Builder
	for line := range strings.Lines(reply.Text) {
		fmt.Fprintf(&numbered, "%6d\t%s", number, line)
		number++
	}
	reply.Text = numbered.String()
	return reply, nil
}

// viewDirectory lists two levels, without hidden names. The first level has the first claim to the room.
func viewDirectory(ctx context.Context, set *agenttools.Set, dir string) (reply agenttools.Reply, err error) {
	var paths []string
	list := func(dir string) error {
		entries, err := set.Session().ReadDir(ctx, dir)
		for _, entry := range entries {
			if name := entry.Name(); !strings.HasPrefix(name, ".") && len(paths) <= maxEntries {
				if entry.Type() == fs.ModeDir {
					name += "/"
				}
				paths = append(paths, dir+name)
			}
		}
		return err
	}
	if err := list(strings.TrimRight(dir, "/") + "/"); err != nil {
		return reply, err
	}
	for _, path := range paths {
		if strings.HasSuffix(path, "/") && len(paths) <= maxEntries {
			_ = list(path) // one that cannot be read is still listed by its name
		}
	}
	if len(paths) > maxEntries {
		paths = paths[:maxEntries]
		reply.Notes = []string{fmt.Sprintf("only %d entries are shown; view a directory further down, or use glob", maxEntries)}
	} else if len(paths) == 0 {
		reply.Notes = []string{"the directory is empty, but for any hidden names"}
	}
	slices.Sort(paths)
	for i, path := range paths {
		if !utf8.ValidString(path) || strings.ContainsFunc(path, unicode.IsControl) {
			paths[i] = strconv.Quote(path)
		}
	}
	reply.Text = strings.Join(paths, "\n")
	return reply, nil
}

// insert adds whole lines. It is an edit of the file's whole text, so it fails instead of overwriting
// what a command or the user has changed since the file was read.
func insert(ctx context.Context, set *agenttools.Set, path string, after int, text string) (agenttools.Reply, error) {
	// This takes in the host's edits, and refuses a file that is not text.
	if _, err := set.ReadFile(ctx, agenttools.ReadFileArgs{Path: path, Lines: 1}); err != nil {
		return agenttools.Reply{}, err
	}
	data, err := set.Session().ReadFile(ctx, path)
	if err != nil {
		return agenttools.Reply{}, err
	}
	old := strings.TrimPrefix(string(data), "\ufeff")
	count, at := 0, 0
	for line := range strings.Lines(old) {
		if count++; count <= after {
			at += len(line)
		}
	}
	if after < 0 || after > count {
		return agenttools.Reply{}, fmt.Errorf("insert_line is %d; give a number from 0 to %d, which is the file's last line", after, count)
	}
	text = strings.TrimSuffix(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	if at > 0 && old[at-1] != '\n' {
		text = "\n" + text // the file goes on having no final newline
	} else {
		text += "\n"
	}
	if old == "" {
		return set.WriteFile(ctx, agenttools.WriteFileArgs{Path: path, Content: string(data) + text})
	}
	// EditFile gives the new lines the file's line ends.
	return set.EditFile(ctx, agenttools.EditFileArgs{Path: path, OldText: old, NewText: old[:at] + text + old[at:]})
}
