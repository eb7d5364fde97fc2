package agenttools

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"unicode/utf8"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/agent/modeltext"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// DiffArgs are the arguments of [Set.Diff].
type DiffArgs struct {
	Paths  []string `json:"paths,omitempty" jsonschema:"only these files and directories, relative to the workspace even after a cd"`
	Offset int      `json:"offset,omitempty" jsonschema:"the byte to start at, for the next part"`
}

// Diff returns one page of a patch of the workspace, without the files that git ignores. For a
// copy-on-write workspace that is all that the session has changed, from what the host had
// before, so the user's later edits are not in it. For one that is written directly
// it is what differs from git's HEAD, which needs git inside.
func (s *Set) Diff(ctx context.Context, args DiffArgs) (Reply, error) {
	notes := s.look(ctx)
	w := &window{offset: args.Offset, limit: max(s.pageSize(), utf8.UTFMax)}
	remarks, err := s.diffOfCopy(ctx, w, args.Paths)
	if errors.Is(err, sandbox.ErrConflict) { // the workspace is not copy-on-write
		if err = s.diffByGit(ctx, w, args.Paths); w.total == 0 {
			// git takes patterns too.
			remarks = s.describeAbsent(ctx, slices.DeleteFunc(slices.Clone(args.Paths), glob.IsPattern))
		}
	}
	if err != nil {
		return Reply{}, shortError{err}
	}
	reply := Reply{Text: "no changes"}
	if w.total > 0 {
		if reply, err = w.page(); err != nil {
			return Reply{}, err
		}
	}
	reply.Notes = slices.Concat(reply.Notes, notes, s.usersEdits(ctx, false), remarks)
	return reply, nil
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

func (s *Set) diffOfCopy(ctx context.Context, w io.Writer, paths []string) (notes []string, err error) {
	all, err := s.session.UnignoredChanges(ctx)
	if err != nil {
		return nil, err
	}
	set := (*changes.Set)(all)
	defer set.Close()
	defer context.AfterFunc(ctx, func() { _ = set.Close() })() // which stops Diff
	o := changes.Options{FromBase: true}
	for _, name := range paths {
		if name, err = s.inWorkspace(ctx, name); err != nil {
			return nil, err
		}
		o.Only = append(o.Only, name)
	}
	if err := set.Diff(w, o); err != nil {
		return nil, err
	}
	contests := set.Contested(o)
	notes = describeContests(contests)
	var mixed []string
	for _, c := range contests {
		if !c.HasBase {
			mixed = append(mixed, briefPath(c.Path))
		}
	}
	if len(mixed) > 0 {
		notes = append(notes, fmt.Sprintf("the patch for %s starts from the user's version, so it also shows their edit in reverse, which is not your doing", some(mixed, 10, ", ")))
	}
	unchanged := slices.Clone(o.Only)
	for _, c := range set.List(o) {
		unchanged = slices.DeleteFunc(unchanged, func(name string) bool { return pathname.Within(c.Path, name) })
	}
	return append(notes, s.describeAbsent(ctx, unchanged)...), nil
}

// inWorkspace returns a model's path as a clean one that is relative to the workspace.
func (s *Set) inWorkspace(ctx context.Context, name string) (string, error) {
	if err := checkPath(name); err != nil {
		return "", err
	}
	if _, home := pathname.CutHome(name); !home && filepath.IsLocal(name) {
		return path.Clean(name), nil
	}
	resolved, err := s.resolve(ctx, name, false)
	if err != nil {
		return "", s.explain(ctx, "diff", name, err)
	}
	rest, ok := pathname.Cut(resolved, filepath.ToSlash(s.session.Workdir()))
	if !ok {
		return "", fmt.Errorf("%s is outside the workspace; give a path in %s", briefPath(name), briefPath(s.session.Workdir()))
	}
	return path.Clean("." + rest), nil
}

// describeAbsent names those of some unchanged paths at which there is no file.
func (s *Set) describeAbsent(ctx context.Context, paths []string) []string {
	var absent []string
	for _, name := range paths {
		err := s.inner.Call(ctx, func(ctx context.Context) error {
			_, err := s.inner.Backend.Lstat(ctx, name)
			return err
		})
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			absent = append(absent, briefPath(name))
		}
	}
	if len(absent) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("there is no file or directory %s; paths takes names and not patterns, so find them with glob, or leave paths out", some(absent, 5, ", "))}
}

// gitDiff shows untracked files without "git add", because .git is read-only.
const gitDiff = `git rev-parse --git-dir >/dev/null || exit
base=$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)
git diff --no-ext-diff --no-color --relative "$base" -- "$@" || exit
git ls-files -z --others --exclude-standard -- "$@" | xargs -0 -r -n 1 git diff --no-ext-diff --no-color --no-index -- /dev/null
exit 0`

func (s *Set) diffByGit(ctx context.Context, w io.Writer, paths []string) error {
	res, err := s.session.Run(ctx, sandbox.Cmd{
		Args: append([]string{"sh", "-c", gitDiff, "sh"}, paths...), Stdout: w, Timeout: cmp.Or(s.inner.Timeout, defaultTimeout),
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
	end = len(modeltext.WholeRunes(w.part[:end]))
	note := fmt.Sprintf("%d of %d bytes remain; call again with offset %d", w.total-w.offset-end, w.total, w.offset+end)
	return Reply{Text: string(w.part[:end]), Notes: []string{note}}, nil
}
