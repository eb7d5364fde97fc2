package search

import (
	"errors"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
)

const maxStars = 32

// names chooses files by a glob. A nil one chooses all.
type names struct {
	negated bool
	byName  []glob.Matcher
	byPath  []glob.Matcher
	routes  [][]string // the directories of each of byPath, up to the first "**"
}

func newNames(text string) (*names, error) {
	if text == "" {
		return nil, nil
	}
	n := new(names)
	text, n.negated = strings.CutPrefix(text, "!")
	patterns, err := glob.Alternatives(text)
	if err != nil {
		return nil, err
	}
	for _, pattern := range patterns {
		anchored := strings.Contains(pattern, "/")
		if strings.HasSuffix(pattern, "/") {
			pattern += "**"
		}
		parts := slices.DeleteFunc(strings.Split(pattern, "/"), func(part string) bool { return part == "" || part == "." })
		if last := len(parts) - 1; last >= 0 && strings.HasPrefix(parts[last], "**") {
			// Only files match, and "**.go" is meant as "**/*.go".
			parts = append(parts[:last], "**", "*"+strings.TrimLeft(parts[last], "*"))
			anchored = true
		}
		parts = slices.CompactFunc(parts, func(a, b string) bool { return a == "**" && b == "**" })
		switch {
		case slices.Contains(parts, "..") || strings.HasPrefix(pattern, "/"):
			return nil, errors.New("it leads out of the directory to search; give that directory as path, and a glob relative to it")
		case strings.Count(pattern, "*") > maxStars:
			return nil, errors.New("it has too many stars; use a simpler one")
		case len(parts) == 0:
		case !anchored || len(parts) == 2 && parts[0] == "**":
			n.byName = append(n.byName, glob.NewMatcher(parts[len(parts)-1]))
		default:
			n.byPath = append(n.byPath, glob.NewMatcher(strings.Join(parts, "/")))
			n.routes = append(n.routes, parts[:len(parts)-1])
		}
	}
	return n, nil
}

// chooses takes a file's path from the start of the search, and its last name.
func (n *names) chooses(name, base string) bool {
	if n == nil {
		return true
	}
	for i := range n.byName {
		if n.byName[i].Match(base) {
			return !n.negated
		}
	}
	for i := range n.byPath {
		if n.byPath[i].Match(name) {
			return !n.negated
		}
	}
	return n.negated
}

// enters reports whether a directory may have a chosen file beneath it.
func (n *names) enters(dir, base string) bool {
	switch {
	case n == nil:
		return true
	case n.negated:
		return n.chooses(dir, base)
	case len(n.byName) > 0:
		return true
	}
	return slices.ContainsFunc(n.routes, func(route []string) bool {
		for part := range strings.SplitSeq(dir, "/") {
			switch {
			case len(route) == 0:
				return false
			case route[0] == "**":
				return true
			case !doublestar.MatchUnvalidated(route[0], part):
				return false
			}
			route = route[1:]
		}
		return true
	})
}
