package glob

import (
	"errors"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Matcher matches many paths against one pattern. It turns most of them away by the plain text at
// the pattern's ends, which is many times faster than the full match.
type Matcher struct {
	pattern        string
	prefix, suffix string
	inner          string // plain text from between the wildcards
	decides        bool   // the pattern is prefix*suffix
}

// NewMatcher takes a valid pattern without alternatives.
func NewMatcher(pattern string) Matcher {
	const special = `*?[]\{}`
	first, last := strings.IndexAny(pattern, special), strings.LastIndexAny(pattern, special)
	if first < 0 {
		return Matcher{pattern: pattern, prefix: pattern}
	}
	// The slash beside a "**" may match nothing.
	m := Matcher{pattern: pattern, prefix: strings.TrimSuffix(pattern[:first], "/"), suffix: strings.TrimPrefix(pattern[last+1:], "/")}
	m.decides = first == last && pattern[first] == '*' && !strings.Contains(pattern, "/")
	if rest := strings.TrimLeft(pattern[first:], "*?/"); strings.IndexAny(rest, special) > 0 {
		m.inner = strings.TrimSuffix(rest[:strings.IndexAny(rest, special)], "/")
	}
	if strings.HasSuffix(pattern, "/") {
		m.suffix = ""
	}
	return m
}

// Bytes is a rough set of the bytes in a text, which can rule a pattern out in one step.
type Bytes uint64

// BytesOf returns the set for a text.
func BytesOf(text string) (set Bytes) {
	for i := range len(text) {
		set |= 1 << ((text[i] + text[i]/64*32) % 64) // keeps the lower case apart from digits and punctuation
	}
	return set
}

// Needs returns the bytes that every matching name has.
func (m *Matcher) Needs() Bytes { return BytesOf(m.prefix) | BytesOf(m.inner) | BytesOf(m.suffix) }

// Match reports whether the pattern matches the whole of name.
func (m *Matcher) Match(name string) bool {
	switch {
	case len(m.prefix) == len(m.pattern):
		return name == m.pattern
	case len(name) < len(m.prefix)+len(m.suffix):
		return false
	case m.suffix != "" && name[len(name)-1] != m.suffix[len(m.suffix)-1], m.prefix != "" && name[0] != m.prefix[0]:
		return false
	case !strings.HasSuffix(name, m.suffix) || !strings.HasPrefix(name, m.prefix):
		return false
	case m.decides:
		return strings.IndexByte(name, '/') < 0
	}
	return strings.Contains(name, m.inner) && doublestar.MatchUnvalidated(m.pattern, name)
}

// Alternatives returns the patterns that the braces in text stand for.
func Alternatives(text string) (patterns []string, err error) {
	if len(text) > maxLength {
		return nil, errTooLarge
	}
	for pending := []string{text}; len(pending) > 0; {
		text, pending = pending[len(pending)-1], pending[:len(pending)-1]
		if !doublestar.ValidatePattern(text) {
			return nil, errors.New(`a bracket or brace is not closed; write \[ or \{ for those characters themselves`)
		}
		start, end := firstGroup(text)
		if start < 0 {
			patterns = append(patterns, text)
			continue
		}
		for _, choice := range Split(text[start+1 : end]) {
			pending = append(pending, text[:start]+choice+text[end+1:])
		}
		if len(patterns)+len(pending) > maxAlternatives {
			return nil, errTooLarge
		}
	}
	return patterns, nil
}
