package agenttools

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/rootfs"
)

// DiffArgs are the arguments of [Set.Diff].
type DiffArgs struct {
	Paths  []string `json:"paths,omitempty" jsonschema:"only these files and directories, relative to the working directory"`
	Offset int      `json:"offset,omitempty" jsonschema:"the byte to start at, for the next part"`
}

// Diff returns one page of a patch of the workspace, without the files that git ignores. For a
// copy-on-write workspace that is all that the session has changed. For one that is written
// directly it is what differs from git's HEAD, which needs git inside.
func (s *Set) Diff(ctx context.Context, args DiffArgs) (Reply, error) {
	notes := s.look(ctx)
	w := &window{offset: args.Offset, limit: max(s.pageSize(), utf8.UTFMax)}
	err := s.diffOfCopy(ctx, w, args.Paths)
	if errors.Is(err, sandbox.ErrConflict) { // the workspace is not copy-on-write
		err = s.diffByGit(ctx, w, args.Paths)
	}
	if err != nil {
		return Reply{}, shortError{err}
	}
	if w.total == 0 {
		return Reply{Text: "no changes", Notes: notes}, nil
	}
	reply, err := w.page()
	reply.Notes = append(reply.Notes, notes...)
	return reply, err
}

// shortError bounds a message that may echo a model's argument.
type shortError struct{ error }

func (e shortError) Unwrap() error { return e.error }

func (e shortError) Error() string {
	const half = 300
	text := []rune(e.error.Error())
	if len(text) <= 2*half {
		return string(text)
	}
	return string(text[:half]) + "…" + string(text[len(text)-half:])
}

func (s *Set) diffOfCopy(ctx context.Context, w io.Writer, paths []string) error {
	changes, err := s.session.UnignoredChanges(ctx)
	if err != nil {
		return err
	}
	defer changes.Close()
	defer context.AfterFunc(ctx, func() { _ = changes.Close() })() // which stops Diff
	var opts []rootfs.ChangeOption
	if len(paths) > 0 {
		opts = append(opts, rootfs.Only(paths...))
	}
	return changes.Diff(w, opts...)
}

// gitDiff shows untracked files without "git add", because .git is read-only.
const gitDiff = `git rev-parse --git-dir >/dev/null || exit
base=$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)
git diff --no-ext-diff --no-color --relative "$base" -- "$@" || exit
git ls-files -z --others --exclude-standard -- "$@" | xargs -0 -r -n 1 git diff --no-ext-diff --no-color --no-index -- /dev/null
exit 0`

func (s *Set) diffByGit(ctx context.Context, w io.Writer, paths []string) error {
	res, err := s.session.Run(ctx, sandbox.Cmd{
		Args: append([]string{"sh", "-c", gitDiff, "sh"}, paths...), Stdout: w, Timeout: cmp.Or(s.inner.Timeout, 2*time.Minute),
	})
	switch {
	case err != nil:
		return err
	case res.Reason == sandbox.TimedOut:
		return errors.New("git took too long; call diff again with fewer paths")
	case res.ExitCode != 0:
		return fmt.Errorf("diff needs a git repository, or a copy-on-write workspace (--cow): %.500s", bytes.TrimSpace(res.Stderr))
	}
	return nil
}

// window is a writer that keeps at most limit bytes, starting at offset, and counts the total.
type window struct {
	offset, limit, total int
	part                 []byte
}

func (w *window) Write(p []byte) (int, error) {
	rest := p[min(len(p), max(0, w.offset-w.total)):]
	w.part = append(w.part, rest[:min(len(rest), w.limit-len(w.part))]...)
	w.total += len(p)
	return len(p), nil
}

// page returns the kept part. If more follows, the part ends at a line break, or failing that
// at a character boundary, and a note says how to get the next.
func (w *window) page() (Reply, error) {
	if w.offset < 0 || w.offset > w.total {
		return Reply{}, fmt.Errorf("offset %d is not between 0 and %d", w.offset, w.total)
	}
	end := len(w.part)
	if w.offset+end == w.total {
		return Reply{Text: string(w.part)}, nil
	}
	if line := bytes.LastIndexByte(w.part, '\n'); line >= 0 {
		end = line + 1
	}
	for start := end - 1; start > 0 && start > end-utf8.UTFMax; start-- {
		if utf8.RuneStart(w.part[start]) {
			if !utf8.FullRune(w.part[start:end]) {
				end = start
			}
			break
		}
	}
	note := fmt.Sprintf("%d of %d bytes remain; call again with offset %d", w.total-w.offset-end, w.total, w.offset+end)
	return Reply{Text: string(w.part[:end]), Notes: []string{note}}, nil
}
