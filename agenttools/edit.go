package agenttools

import (
	"context"
	"fmt"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/agent/patch"
)

// WriteFileArgs are the arguments of [Set.WriteFile].
type WriteFileArgs struct {
	Path    string `json:"path" jsonschema:"absolute, or relative to the workspace even after a cd"`
	Content string `json:"content" jsonschema:"the file's whole new text"`
}

// EditFileArgs are the arguments of [Set.EditFile].
type EditFileArgs struct {
	Path       string `json:"path" jsonschema:"absolute, or relative to the workspace even after a cd"`
	OldText    string `json:"old_text" jsonschema:"the exact text to replace, with enough around it to occur only once"`
	NewText    string `json:"new_text" jsonschema:"the text to put in its place"`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"replace every occurrence"`
}

func (s *Set) fileTools() []Tool {
	return []Tool{
		define("read_file", "Read a text file. A long one comes in parts, and a note at the end says how to get the next.", s.ReadFile).readOnly(),
		define("write_file", "Create a file, with its directories, or replace its whole text. To change part of a file, use edit_file.", s.WriteFile),
		define("edit_file", "Replace a piece of text in a file. old_text must match exactly, indentation included, and only once unless replace_all is set. The file keeps its line ends.", s.EditFile),
		define("apply_patch", "Add, change, move and delete files with one patch: a unified diff, or the format that starts with *** Begin Patch. Hunks are found by their lines, so give about three unchanged lines around each change. If any part fails, no file changes.", s.ApplyPatch),
	}
}

// WriteFile creates a file with its directories, or replaces the content of one, which keeps its
// mode and links. The content may have up to [sandbox.MaxReadFile] bytes. If the call fails, the
// old content stays.
//
// In a copy-on-write workspace it refuses to replace a file that has been saved on the host since
// the tools last read or wrote it, or else since [New]. In a session from
// [sandbox.Sandbox.OpenAt], it counts from the first opening instead of from New.
func (s *Set) WriteFile(ctx context.Context, args WriteFileArgs) (Reply, error) {
	if err := checkPath(args.Path); err != nil {
		return Reply{}, err
	}
	if len(args.Content) > sandbox.MaxReadFile {
		return Reply{}, fmt.Errorf("content is over %d MiB; write the file with a command", sandbox.MaxReadFile>>20)
	}
	notes, err := s.change(ctx, "write_file "+briefPath(args.Path), func(d *draft) error {
		f, err := d.open(ctx, args.Path, true)
		switch {
		case err != nil:
			return err
		case f.old == nil:
			f.new = &content{text: args.Content, mode: 0o666}
		case f.unseen && (f.old.unread != nil || f.old.text != args.Content):
			return errUnseenEdit(args.Path)
		default:
			f.new, f.unseen = f.old.with(args.Content), false
		}
		return nil
	})
	if err != nil {
		return Reply{}, err
	}
	return Reply{Text: fmt.Sprintf("wrote %d bytes to %s", len(args.Content), args.Path), Notes: notes}, nil
}

// EditFile replaces args.OldText with args.NewText in a file of up to [sandbox.MaxReadFile]
// bytes. OldText must occur exactly once, unless args.ReplaceAll is set. A newline in it matches
// CRLF too. All else stays as it is: line ends, other bytes, the mode and links. If it fails, the
// old content stays.
func (s *Set) EditFile(ctx context.Context, args EditFileArgs) (Reply, error) {
	if err := checkPath(args.Path); err != nil {
		return Reply{}, err
	}
	var done patch.Replaced
	name := briefPath(args.Path)
	notes, err := s.change(ctx, "edit_file "+name, func(d *draft) error {
		f, err := d.open(ctx, args.Path, true)
		if err != nil {
			return err
		}
		if f.old == nil && args.OldText == "" {
			return fmt.Errorf("%s does not exist; create it with write_file", name)
		}
		text, err := d.text(ctx, f, f.old)
		if err != nil {
			return err
		}
		if done, err = patch.Replace(text, args.OldText, args.NewText, args.ReplaceAll, sandbox.MaxReadFile); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		f.new = f.old.with(done.Content)
		return nil
	})
	switch {
	case err != nil:
		return Reply{}, err
	case done.Count == 1:
		return Reply{Text: fmt.Sprintf("edited %s at line %s", name, done.Lines), Notes: notes}, nil
	}
	return Reply{Text: fmt.Sprintf("edited %s in %d places, at lines %s", name, done.Count, done.Lines), Notes: notes}, nil
}
