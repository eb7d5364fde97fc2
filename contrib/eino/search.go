package einotools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/cloudwego/eino/adk/filesystem"

	"github.com/sandbox/sandbox/agenttools"
)

var errTooMany = fmt.Errorf("there are over %d results or %d MiB of them; narrow the pattern or the path", maxResults, maxBytes>>20)

// collect joins the pages of a search.
func collect(page func(offset int) (agenttools.Found, error)) (all []agenttools.Match, err error) {
	for {
		found, err := page(len(all))
		if err != nil {
			return nil, err
		}
		if all = append(all, found.Matches...); len(all) > maxResults {
			return nil, errTooMany
		}
		// A page that was cut has a note that says so.
		if len(found.Notes) == 0 || len(found.Matches) == 0 {
			return all, nil
		}
	}
}

// GlobInfo returns the files that match, relative to Path unless the pattern is absolute. Only **
// crosses directories. It skips .git and what ignore files exclude.
func (b *Backend) GlobInfo(ctx context.Context, req *filesystem.GlobInfoRequest) ([]filesystem.FileInfo, error) {
	args := agenttools.GlobArgs{Pattern: req.Pattern, Path: req.Path}
	if args.Pattern != "" && !strings.Contains(args.Pattern, "/") {
		args.Pattern = "./" + args.Pattern // or the set would match it at any depth
	}
	matches, err := collect(func(offset int) (agenttools.Found, error) {
		args.Offset = offset
		return b.set.Glob(ctx, args)
	})
	if err != nil {
		return nil, err
	}
	var infos []filesystem.FileInfo
	for _, match := range matches {
		name := match.Path
		if !path.IsAbs(req.Pattern) {
			name = strings.TrimPrefix(path.Clean(name), strings.TrimSuffix(path.Clean(req.Path), "/")+"/")
		}
		info := filesystem.FileInfo{Path: name} // all that a dangling symlink has
		if stat, err := b.set.Session().Stat(ctx, match.Path); err == nil {
			info = fileInfo(name, stat)
		}
		infos = append(infos, info)
	}
	return infos, ctx.Err()
}

// extensions lists ripgrep's common file types that are not just their own extension.
var extensions = map[string]string{
	"c": "c h", "cpp": "cpp cc cxx hpp hh hxx h", "csharp": "cs", "css": "css scss", "elixir": "ex exs",
	"erlang": "erl hrl", "haskell": "hs lhs", "html": "html htm", "js": "js jsx mjs cjs vue", "julia": "jl",
	"kotlin": "kt kts", "markdown": "md markdown mdx", "md": "md markdown mdx", "ocaml": "ml mli",
	"perl": "pl pm t", "protobuf": "proto", "py": "py pyi", "python": "py pyi", "ruby": "rb rake gemspec",
	"rust": "rs", "sh": "sh bash zsh", "ts": "ts tsx cts mts", "typescript": "ts tsx cts mts", "yaml": "yaml yml",
}

var fileType = regexp.MustCompile(`^\w{0,32}$`)

// GrepRaw returns the matching lines, and those around them that were asked for. Patterns have RE2's
// syntax, which is close to ripgrep's. A FileType that is not a common one is taken as an extension.
// It skips binary files, .git and what ignore files exclude. Unless lines around it were asked for, a
// long line is cut to the 500 bytes around its match.
func (b *Backend) GrepRaw(ctx context.Context, req *filesystem.GrepRequest) ([]filesystem.GrepMatch, error) {
	if !fileType.MatchString(req.FileType) {
		return nil, fmt.Errorf("there is no file type %.40q; give one such as go or py, or use a glob", req.FileType)
	}
	types := strings.Fields(cmp.Or(extensions[req.FileType], req.FileType))
	args := agenttools.GrepArgs{Pattern: req.Pattern, Path: req.Path, Glob: req.Glob, IgnoreCase: req.CaseInsensitive}
	if args.Glob == "" && len(types) > 0 {
		args.Glob = "*.{" + strings.Join(types, ",") + "}"
	}
	var spanning *regexp.Regexp
	if req.EnableMultiline {
		var err error
		if spanning, err = compileSpanning(req); err != nil {
			return nil, err
		}
		// The set matches single lines, so here it only finds the text files.
		args.Pattern, args.FilesOnly = "^", true
	}
	matches, err := collect(func(offset int) (agenttools.Found, error) {
		args.Offset = offset
		return b.set.Grep(ctx, args)
	})
	if err != nil {
		return nil, err
	}
	var results []filesystem.GrepMatch
	size := 0
	for len(matches) > 0 {
		name, count := matches[0].Path, 1
		for count < len(matches) && matches[count].Path == name {
			count++
		}
		inFile := matches[:count]
		matches = matches[count:]
		if len(types) > 0 && !slices.Contains(types, strings.TrimPrefix(path.Ext(name), ".")) {
			continue
		}
		if spanning != nil || req.BeforeLines > 0 || req.AfterLines > 0 {
			if inFile, err = b.widen(ctx, req, spanning, inFile); err != nil {
				return nil, err
			}
		}
		for _, match := range inFile {
			results = append(results, filesystem.GrepMatch{Path: name, Line: match.Line, Content: match.Text})
			size += len(match.Text)
		}
		if len(results) > maxResults || size > maxBytes {
			return nil, errTooMany
		}
	}
	return results, nil
}

func compileSpanning(req *filesystem.GrepRequest) (*regexp.Regexp, error) {
	if req.Pattern == "" {
		return nil, errors.New("pattern is empty; give a regular expression")
	}
	flags := "(?ms)"
	if req.CaseInsensitive {
		flags = "(?ims)"
	}
	pattern, err := regexp.Compile(flags + req.Pattern)
	if wrong, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, fmt.Errorf("the pattern is not a regular expression: %s at %.80q", wrong.Code, wrong.Expr)
	}
	return pattern, err
}

// widen reads the file that the matches are in, and returns them with the lines around them. If
// spanning is not nil, its matches take their place.
func (b *Backend) widen(ctx context.Context, req *filesystem.GrepRequest, spanning *regexp.Regexp, matches []agenttools.Match) ([]agenttools.Match, error) {
	text, err := b.lines(ctx, matches[0].Path, 1, 0)
	if err != nil {
		return nil, fmt.Errorf("context lines and multiline patterns need the whole file: %w", err)
	}
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	before, after := min(max(req.BeforeLines, 0), len(lines)), min(max(req.AfterLines, 0), len(lines))
	var wide []agenttools.Match
	next := 1 // the first line that has not been added
	add := func(first, last int) {
		for next = max(next, first-before); next <= min(last+after, len(lines)); next++ {
			wide = append(wide, agenttools.Match{Line: next, Text: lines[next-1]})
		}
	}
	if spanning == nil {
		for _, match := range matches {
			add(match.Line, match.Line)
		}
		return wide, nil
	}
	spans := spanning.FindAllStringIndex(text, maxResults+1)
	if len(spans) > maxResults {
		return nil, errTooMany
	}
	line, counted := 1, 0
	for _, span := range spans {
		line += strings.Count(text[counted:span[0]], "\n")
		counted = span[0]
		add(line, line+strings.Count(strings.TrimSuffix(text[span[0]:span[1]], "\n"), "\n"))
	}
	return wide, nil
}
