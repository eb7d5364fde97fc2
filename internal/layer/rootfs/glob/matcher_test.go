package glob

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
)

func FuzzMatcher(f *testing.F) {
	for _, pattern := range []string{"a", "*.go", "a*a", "*.py[co]", "**/a", "a/**", "a/**/b", "*a*", "a/*", `\*a`, "?a/**/*", "[ab]/a"} {
		for _, name := range []string{"a", "aa", "a.go", "a/a.go", "x.pyc", "a/b", "b/a", "a/x/b", "*a", "aa/b"} {
			f.Add(pattern, name)
		}
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		if !doublestar.ValidatePattern(pattern) || strings.ContainsAny(pattern, "{}\ufffd") || !fs.ValidPath(pattern) || !fs.ValidPath(name) {
			return
		}
		m := NewMatcher(pattern)
		if got := m.Match(name) && m.Needs()&^BytesOf(name) == 0; got != doublestar.MatchUnvalidated(pattern, name) {
			t.Errorf("%q on %q: got %v", pattern, name, got)
		}
	})
}
