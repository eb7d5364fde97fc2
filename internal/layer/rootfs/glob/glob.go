// Package glob parses the wildcard patterns among hidden paths. It matches them one path
// component at a time, so that a search can skip directories where nothing can match.
package glob

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// anyDepth matches any number of path components. It never enters a .git, since a mask
// on a ref or an object would damage the repository.
const anyDepth = "**"

// IsPattern reports whether text holds a wildcard or a brace.
func IsPattern(text string) bool { return strings.ContainsAny(text, "*?[{") }

var escaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`)

// Escape returns the pattern that matches only name. Git reads it the same way.
func Escape(name string) string { return escaper.Replace(name) }

// Tails holds the unmatched remainders of some patterns, relative to one directory. For
// example, entering "a" turns "a/*.key" into "*.key". Braces have already been expanded.
type Tails []string

// AtAnyDepth extends a pattern to every directory beneath the one where it starts.
func AtAnyDepth(pattern string) string { return anyDepth + "/" + pattern }

// Enter returns what is left to match beneath the directory's entry of this name.
func (ts Tails) Enter(name string) Tails {
	var next Tails
	for _, tail := range ts {
		head, rest, _ := strings.Cut(tail, "/")
		for head == anyDepth {
			if name != ".git" {
				next = append(next, tail)
			}
			tail = rest
			head, rest, _ = strings.Cut(tail, "/")
		}
		if doublestar.MatchUnvalidated(head, name) {
			next = append(next, rest)
		}
	}
	slices.Sort(next)
	return slices.Compact(next)
}

// Matched reports whether the path entered so far is itself a match.
func (ts Tails) Matched() bool { return slices.Contains(ts, "") || slices.Contains(ts, anyDepth) }

// Bounded returns the tails with any leading "**" removed. A search uses these to follow
// a symlink, since "**" would follow a symlink loop forever.
func (ts Tails) Bounded() Tails {
	var bounded Tails
	for _, tail := range ts {
		head, rest, _ := strings.Cut(tail, "/")
		if head != anyDepth {
			bounded = append(bounded, tail)
		} else if rest != "" {
			bounded = append(bounded, Tails{rest}.Bounded()...)
		}
	}
	return bounded
}

// Names returns the only names that can match next, or false if a wildcard comes next.
func (ts Tails) Names() (names []string, ok bool) {
	for _, tail := range ts {
		head, _, _ := strings.Cut(tail, "/")
		if IsPattern(head) || strings.Contains(head, `\`) {
			return nil, false
		}
		if head != "" {
			names = append(names, head)
		}
	}
	return names, true
}

// Covers reports whether a relative path, or a directory above it, matches a
// pattern that has no alternatives.
func Covers(pattern, name string) bool {
	if !strings.ContainsAny(pattern, `*?[\`) {
		rest, ok := strings.CutPrefix(name, pattern)
		return pattern == "." || ok && (rest == "" || rest[0] == '/')
	}
	tails := Tails{pattern}
	for part := range strings.SplitSeq(name, "/") {
		tails = tails.Enter(part)
		if len(tails) == 0 || tails.Matched() {
			break
		}
	}
	return tails.Matched()
}

// Route is one alternative of a pattern, after its braces have been expanded.
type Route struct {
	// Dir is the directory where matching starts. If it is empty, Tail is a name
	// to find at any depth of every grant.
	Dir  string
	Tail string
}

// Beneath returns what the route matches in dir, as patterns relative to it.
func (r Route) Beneath(dir string) Tails {
	if r.Dir == "" {
		return Tails{AtAnyDepth(r.Tail)}
	}
	from, to := strings.TrimSuffix(r.Dir, "/")+"/", strings.TrimSuffix(dir, "/")+"/"
	if between, ok := strings.CutPrefix(from, to); ok {
		return Tails{path.Join(Escape(between), r.Tail)}
	}
	between, ok := strings.CutPrefix(to, from)
	if !ok {
		return nil
	}
	tails := Tails{r.Tail}
	for name := range strings.SplitSeq(path.Clean(between), "/") {
		tails = tails.Enter(name)
	}
	return slices.DeleteFunc(tails, func(tail string) bool { return tail == "" })
}
