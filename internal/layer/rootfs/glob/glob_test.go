package glob

import (
	"io/fs"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestCovers(t *testing.T) {
	for pattern, names := range map[string]struct{ covered, not string }{
		"a":        {"a a/b", "ab b/a"},
		"**/*.key": {"a.key d/e/.key a.key/f", "a.keys .git/a.key d/.git/e/a.key"},
		"d/**":     {"d d/e/f", "e/d"},
		"*/**/x":   {"a/x a/b/c/x/y", "x"},
		`a\[1\]`:   {"a[1] a[1]/b", "a1"},
	} {
		for want, list := range map[bool]string{true: names.covered, false: names.not} {
			for name := range strings.FieldsSeq(list) {
				if Covers(pattern, name) != want {
					t.Errorf("%s covers %s: want %v", pattern, name, want)
				}
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("{a,b/{c,[,}]}}/**/*.key")
	f.Add(`/\{x,[a-z]?`)
	f.Fuzz(func(t *testing.T, text string) {
		if fs.ValidPath(text) && !strings.ContainsRune(text, utf8.RuneError) && !Covers(Escape(text), text) {
			t.Error("a name does not match its own escaped form")
		}
		if got := strings.Join(Split(text), ","); got != text {
			t.Errorf("the items make up %q", got)
		}
		p, _ := Parse(text, func(string) bool { return true })
		for _, r := range p.Routes {
			if start, _ := firstGroup(r.Tail); start >= 0 || r.Tail == "" || len(p.Routes) > maxAlternatives {
				t.Errorf("route %+v of %d", r, len(p.Routes))
			}
		}
	})
}
