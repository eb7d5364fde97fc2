package dockerfile

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/moby/patternmatcher"
)

// errExcluded is what a filtered tree says of a file that it hides.
var errExcluded = fmt.Errorf("it is excluded: %w", fs.ErrNotExist)

// filtered is a tree less the files that match patterns in the format of .dockerignore.
type filtered struct {
	tree
	top      string // the directory that the patterns start at
	patterns *patternmatcher.PatternMatcher
	kept     map[string]bool // the answers of holdsException
}

func exclude(t tree, top string, patterns []string) (tree, error) {
	if len(patterns) == 0 {
		return t, nil
	}
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, fmt.Errorf("a pattern is malformed: %w", err)
	}
	return &filtered{t, top, matcher, map[string]bool{}}, nil
}

func (t *filtered) stat(name string) (*file, error) {
	f, err := t.tree.stat(name)
	if err != nil || name == t.top {
		return f, err
	}
	excluded, err := t.patterns.MatchesOrParentMatches(beneath(t.top, name))
	if err != nil || !excluded {
		return f, err
	}
	if f.isDir() {
		if kept, err := t.holdsException(name); kept || err != nil {
			return f, err
		}
	}
	return nil, errExcluded
}

// holdsException reports whether a "!" pattern brings back a file beneath an excluded directory.
func (t *filtered) holdsException(dir string) (bool, error) {
	if kept, known := t.kept[dir]; known || !t.mayHoldException(dir) {
		return kept, nil
	}
	if strings.Count(dir, "/") > maxDepth {
		return false, errTooDeep
	}
	names, err := t.list(dir)
	if err != nil {
		return false, err
	}
	for _, name := range names {
		if _, err := t.stat(path.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			t.kept[dir] = err == nil
			return err == nil, err
		}
	}
	t.kept[dir] = false
	return false, nil
}

// mayHoldException spares the search of a directory, such as node_modules, that no "!" pattern leads into.
func (t *filtered) mayHoldException(dir string) bool {
	names := strings.Split(beneath(t.top, dir), "/")
	for _, pattern := range t.patterns.Patterns() {
		if pattern.Exclusion() && leadsInto(strings.Split(pattern.String(), "/"), names) {
			return true
		}
	}
	return false
}

func leadsInto(pattern, dir []string) bool {
	for i, part := range pattern {
		if i == len(dir) || strings.Contains(part, "**") {
			return true
		}
		if matched, err := path.Match(part, dir[i]); !matched && err == nil {
			return false
		}
	}
	return false
}

// beneath returns name relative to dir, which holds it.
func beneath(dir, name string) string { return strings.TrimPrefix(name[len(dir):], "/") }
