package rules

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// plainPrefix matches the directories that a pattern may name. No client escapes these
// characters, so a prefix has one spelling.
var plainPrefix = regexp.MustCompile(`^(/[\w.~-]+)+/$`)

// cutPrefix cuts a final "/directory/*" off a pattern. The prefix keeps both of its slashes.
func cutPrefix(s string) (host, prefix string, err error) {
	i := strings.IndexAny(s, "/?#")
	if i < 0 {
		return s, "", nil
	}
	prefix, ok := strings.CutSuffix(s[i:], "*")
	if !ok || !plainPrefix.MatchString(prefix) || ambiguous(prefix) {
		return "", "", fmt.Errorf(`write %q for the whole host, or "%[1]s/DIRECTORY/*" for one directory; request rules can limit other paths`, s[:i])
	}
	return s[:i], prefix, nil
}

// HasPath reports whether every server would take a URL's path to be one of p's. The prefix
// has to be spelt as it is, since an escaped slash in it may or may not separate.
func (p Pattern) HasPath(u *url.URL) bool {
	return p.Prefix == "" || strings.HasPrefix(u.EscapedPath(), p.Prefix) && !ambiguous(u.Path)
}

// MayHavePath reports whether some server might take a decoded path to be one of p's.
func (p Pattern) MayHavePath(path string) bool {
	return p.Prefix == "" || ambiguous(path) || Request{paths: []string{p.Prefix + "*"}}.resembles("", path)
}

// PrefixFor returns the end of a pattern for the top directory of a URL's path, or "" if no
// such pattern has that path.
func PrefixFor(u *url.URL) string {
	top, _, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
	if p := (Pattern{Prefix: "/" + top + "/"}); plainPrefix.MatchString(p.Prefix) && p.HasPath(u) {
		return p.Prefix + "*"
	}
	return ""
}
