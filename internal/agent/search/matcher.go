package search

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

const (
	maxPattern = 4096
	// longLine is the length from which one match could take long enough to need cancelling.
	longLine = 4 << 10
)

// matcher finds the lines that match a pattern.
type matcher struct {
	re *regexp.Regexp
	// A line that matches has one needle of each clue. Looking for those is many times as fast as
	// package regexp.
	clues  [][]needle
	folded bool // the needles are for text with its ASCII letters in lower case
	plain  bool // the one needle is the whole pattern
}

func newMatcher(pattern string, literal, ignoreCase bool) (*matcher, error) {
	if len(pattern) > maxPattern {
		return nil, fmt.Errorf("the pattern is over %d bytes; search for a part of it", maxPattern)
	}
	if literal {
		pattern = regexp.QuoteMeta(pattern)
	}
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err == nil && ignoreCase {
		pattern = "(?i)" + pattern
		tree, err = syntax.Parse(pattern, syntax.Perl)
	}
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, fmt.Errorf("the pattern is not valid: %s at %.60q; escape special characters or set literal "+
			"(the syntax is RE2, which has no look-around or back-references)", bad.Code, bad.Expr)
	}
	m := new(matcher)
	if m.re, err = regexp.Compile(pattern); err != nil {
		return nil, err
	}
	m.folded = folds(tree)
	clues := m.required(tree)
	if slices.ContainsFunc(clues, clue.needsLineBreak) {
		return nil, errors.New("the pattern has a line break, and each line is matched by itself; search for one of its lines, with context")
	}
	for _, c := range clues[:min(len(clues), maxClues)] {
		m.clues = append(m.clues, m.needles(c))
	}
	m.plain = tree.Op == syntax.OpLiteral && !m.folded && len(clues) == 1 && clues[0][0] == string(tree.Rune)
	return m, nil
}

// finder is a matcher at work on one text. It is not safe for concurrent use.
type finder struct {
	*matcher
	text, haystack, lower []byte
	found                 [maxClues][]int // where each needle is next, or -1 if that is not known
}

func (f *finder) reset(text []byte) {
	f.text, f.haystack = text, text
	if f.folded && len(f.clues) > 0 {
		f.lower = lowerASCII(f.lower, text)
		f.haystack = f.lower
	}
	for i, c := range f.clues {
		f.found[i] = f.found[i][:0]
		for range c {
			f.found[i] = append(f.found[i], -1)
		}
	}
}

// nextClue returns where one of a clue's needles is next, or the length of the text.
func (f *finder) nextClue(clue, from int) int {
	first, found := len(f.text), f.found[clue]
	for i, n := range f.clues[clue] {
		if found[i] < from {
			found[i] = from + n.find(f.haystack[from:])
		}
		first = min(first, found[i])
	}
	return first
}

// candidate returns the start of the first line that has every clue, from the line that starts at
// from. Each clue skips ahead in turn, so the one that is rarest in this text sets the pace.
func (f *finder) candidate(from int) int {
	for clue, agreed := 0, 0; agreed < len(f.clues); clue = (clue + 1) % len(f.clues) {
		at := f.nextClue(clue, from)
		if at == len(f.text) {
			return at
		}
		if skipped := bytes.LastIndexByte(f.text[from:at], '\n') + 1; skipped > 0 {
			from, agreed = from+skipped, 0
		}
		agreed++
	}
	return from
}

// next returns the start of the first matching line from the one at from, and where the line after
// it starts. The start is -1 if there is none, or if ctx has ended.
func (f *finder) next(ctx context.Context, from int) (start, end int) {
	for work := 0; from < len(f.text); from = end {
		if start = f.candidate(from); start == len(f.text) {
			break
		}
		end = lineEnd(f.text, start)
		if f.matches(ctx, chomp(f.text[start:end])) {
			return start, end
		}
		if work += end - start; work > longLine {
			if work = 0; ctx.Err() != nil {
				break
			}
		}
	}
	return -1, len(f.text)
}

func (m *matcher) matches(ctx context.Context, line []byte) bool {
	if m.plain || len(line) > longLine {
		return m.index(ctx, line) >= 0
	}
	return m.re.Match(line)
}

// index returns where the first match in a line starts, or -1.
func (m *matcher) index(ctx context.Context, line []byte) int {
	if m.plain {
		return bytes.Index(line, m.clues[0][0].bytes)
	}
	if at := m.re.FindReaderIndex(&runes{ctx: ctx, rest: line}); at != nil {
		return at[0]
	}
	return -1
}

// runes reads a line until its context ends.
type runes struct {
	ctx   context.Context
	rest  []byte
	count int
}

func (r *runes) ReadRune() (rune, int, error) {
	if r.count++; len(r.rest) == 0 || r.count%1024 == 0 && r.ctx.Err() != nil {
		return 0, 0, io.EOF
	}
	c, size := utf8.DecodeRune(r.rest)
	r.rest = r.rest[size:]
	return c, size, nil
}

// lineEnd returns where the line after the one that holds at starts.
func lineEnd(text []byte, at int) int {
	if i := bytes.IndexByte(text[at:], '\n'); i >= 0 {
		return at + i + 1
	}
	return len(text)
}

func chomp(line []byte) []byte {
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
}
