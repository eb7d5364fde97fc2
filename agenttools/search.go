package agenttools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/agent/modeltext"
	"github.com/sandbox/sandbox/internal/agent/search"
	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// searchTimeout ends a search of far too much, such as of a huge disk.
const searchTimeout = 50 * time.Second

// GlobArgs are the arguments of [Set.Glob].
type GlobArgs struct {
	Pattern        string `json:"pattern" jsonschema:"such as *.go, src/**/*.{ts,tsx} or cmd/*/main.go; without a slash it matches names at any depth"`
	Path           string `json:"path,omitempty" jsonschema:"the directory to search; by default the workspace"`
	IncludeIgnored bool   `json:"include_ignored,omitempty" jsonschema:"also list what .gitignore and .ignore files exclude"`
	Offset         int    `json:"offset,omitempty" jsonschema:"how many results to skip, for the next part"`
}

// GrepArgs are the arguments of [Set.Grep].
type GrepArgs struct {
	Pattern        string `json:"pattern" jsonschema:"a regular expression in RE2 syntax, matched against each line"`
	Path           string `json:"path,omitempty" jsonschema:"the directory or file to search; by default the workspace"`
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

func (s *Set) searchTools() []Tool {
	return []Tool{
		define("glob", "List the files whose names match a pattern, in order of path. Skips .git and what ignore files exclude.", s.Glob).readOnly(),
		define("grep", "Search the text of files, and list each matching line as path:line:text. Skips binary files, .git and what ignore files exclude.", s.Grep).readOnly(),
	}
}

// Glob lists the regular files and symlinks that match a pattern, a page at a time and in order of
// path. "*", "?" and "[a-z]" match within a name, "**" matches any number of directories, and "{a,b}"
// either text. A pattern without a slash matches names at any depth.
//
// Glob and [Set.Grep] see what a command sees, and follow no symlink beneath the path. They skip
// .git, and what .gitignore, .ignore and .git/info/exclude name, even if git tracks it. A search
// that takes over 50 seconds is an error.
func (s *Set) Glob(ctx context.Context, args GlobArgs) (Found, error) {
	if strings.TrimSpace(args.Pattern) == "" {
		return Found{}, errors.New("pattern is empty; give a glob such as *.go, or * for every file")
	}
	q := search.Query{Path: args.Path, Glob: args.Pattern, IncludeIgnored: args.IncludeIgnored, Offset: args.Offset}
	return s.search(ctx, q)
}

// Grep lists the lines that match a regular expression, a page at a time and in order of path. It
// takes a file with a NUL byte to be binary, and skips it from there on. A line is cut to 500
// bytes. args.Context may be at most 20.
func (s *Set) Grep(ctx context.Context, args GrepArgs) (Found, error) {
	if args.Pattern == "" {
		return Found{}, errors.New("pattern is empty; give the text to search for, or list files with glob")
	}
	return s.search(ctx, search.Query{
		Path: args.Path, Glob: args.Glob, IncludeIgnored: args.IncludeIgnored, Offset: args.Offset,
		Pattern: args.Pattern, IgnoreCase: args.IgnoreCase, Literal: args.Literal, FilesOnly: args.FilesOnly, Context: args.Context,
	})
}

// liftStart moves the directories that a glob starts with into the path, if they lead elsewhere.
func liftStart(q search.Query) search.Query {
	_, inHome := pathname.CutHome(q.Glob)
	elsewhere := inHome || path.IsAbs(q.Glob)
	if !elsewhere && !strings.HasPrefix(q.Glob, "../") {
		return q
	}
	end := 0
	for part := range strings.SplitAfterSeq(q.Glob, "/") {
		if glob.IsPattern(part) || !strings.HasSuffix(part, "/") {
			break
		}
		end += len(part)
	}
	if elsewhere || q.Path == "" {
		q.Path = q.Glob[:end]
	} else {
		q.Path += "/" + q.Glob[:end]
	}
	q.Glob = "./" + q.Glob[end:]
	return q
}

func (s *Set) search(ctx context.Context, q search.Query) (Found, error) {
	q = liftStart(q)
	q.Path, q.Bytes = cmp.Or(q.Path, "."), s.pageSize()
	if err := cmp.Or(checkPath(q.Path), q.Check()); err != nil {
		return Found{}, err
	}
	notes := s.look(ctx)
	bounded, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	var result search.Result
	err := s.inner.FileCall(bounded, "search", q.Path, func(ctx context.Context, name string) (err error) {
		inside := q
		inside.Path = name
		result, err = s.inner.Backend.Search(ctx, inside)
		return err
	})
	switch {
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return Found{}, fmt.Errorf("the search took over %v; give a narrower path, glob or pattern", searchTimeout)
	case errors.Is(err, syscall.EINVAL):
		return Found{}, &advised{briefPath(q.Path) + " is not a directory or a regular file that can be searched; use a shell command for it", fs.ErrInvalid}
	case err != nil:
		return Found{}, s.explain(ctx, "search", q.Path, err)
	}
	found := listHits(q, result.Hits)
	found.Notes = describeSearch(q, result, len(found.Matches))
	if result.Total == 0 {
		if resolved, err := s.resolve(ctx, q.Path, true); err == nil {
			if mask := s.maskOver(ctx, resolved); mask != nil {
				found.Notes = append(found.Notes, describeMask(q.Path, mask))
			}
		}
	}
	found.Notes = append(append(found.Notes, notes...), s.usersEdits(ctx, false)...)
	return found, nil
}

// listHits writes hits as grep -n does.
func listHits(q search.Query, hits []search.Hit) (found Found) {
	dir := strings.TrimRight(q.Path, "/") + "/"
	var text strings.Builder
	for i, h := range hits {
		name := dir + h.Path
		if h.Path == "" {
			name = q.Path
		}
		if short := strings.TrimPrefix(name, "./"); !strings.HasPrefix(short, "~") && !path.IsAbs(short) {
			name = short
		}
		if !h.Near {
			found.Matches = append(found.Matches, Match{name, h.Line, h.Content})
		}
		if h.Line == 0 {
			text.WriteString(showPath(name) + "\n")
			continue
		}
		if q.Context > 0 && i > 0 && (hits[i-1].Path != h.Path || hits[i-1].Line+1 != h.Line) {
			text.WriteString("--\n")
		}
		mark := ':'
		if h.Near {
			mark = '-'
		}
		fmt.Fprintf(&text, "%s%c%d%c%s%s%s\n", showPath(name), mark, h.Line, mark, leftOut(h.Before), modeltext.Clean(h.Content), leftOut(h.After))
	}
	found.Text = text.String()
	return found
}

func leftOut(bytes int) string {
	if bytes == 0 {
		return ""
	}
	return fmt.Sprintf("[... %d bytes left out ...]", bytes)
}

func describeSearch(q search.Query, r search.Result, shown int) (notes []string) {
	total, next := fmt.Sprint(r.Total), q.Offset+shown
	if r.Uncounted {
		total = "at least " + total
	}
	switch {
	case r.Total == 0:
		notes = append(notes, "nothing matches")
	case shown == 0:
		notes = append(notes, fmt.Sprintf("offset %d is past the last of %s results", q.Offset, total))
	case next < r.Total:
		notes = append(notes, fmt.Sprintf("results %d to %d of %s; call again with offset %d, or narrow the search", q.Offset+1, next, total, next))
	}
	if r.Total == 0 {
		notes = append(notes, likelyMistakes(q)...)
	}
	if r.Total == 0 && r.Ignored > 0 {
		notes = append(notes, fmt.Sprintf("ignore files exclude %d files or directories; set include_ignored to search them too", r.Ignored))
	}
	if r.Total == 0 && r.Binary > 0 {
		notes = append(notes, fmt.Sprintf("%d binary files were skipped", r.Binary))
	}
	if r.Unreadable > 0 {
		notes = append(notes, fmt.Sprintf("%d files or directories could not be read, and were skipped", r.Unreadable))
	}
	return notes
}

// likelyMistakes names the habits from other tools that make a search find nothing.
func likelyMistakes(q search.Query) (notes []string) {
	if !q.Literal && (strings.Contains(q.Pattern, `\|`) || strings.Contains(q.Pattern, `\+`) || strings.Contains(q.Pattern, `\{`)) {
		notes = append(notes, `in RE2, \|, \+ and \{ are plain characters; write a|b for either`)
	}
	if strings.ContainsAny(q.Glob, ", |") && !strings.Contains(q.Glob, "{") {
		notes = append(notes, "a glob is one pattern; write {*.py,*.go} for either")
	}
	if first, _, nested := strings.Cut(q.Glob, "/"); nested && first != "." && first != "**" && q.Path != "." {
		notes = append(notes, "a glob with a slash starts at "+briefPath(q.Path)+", so do not repeat that in it")
	}
	return notes
}
