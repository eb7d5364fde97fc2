package search

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxPattern = 4096
	maxNeedles = 32
	// longLine is the length from which one match could take long enough to need cancelling.
	longLine = 4 << 10
)

// matcher finds the lines that match a pattern.
type matcher struct {
	re *regexp.Regexp
	// Every match holds one of the needles, if there are any. Looking for those is some fifty
	// times as fast as package regexp.
	needles [][]byte
	folded  bool // the needles are for text with its ASCII letters in lower case
	plain   bool // the one needle is the whole pattern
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
	needles := m.required(tree)
	if len(needles) > 0 && !slices.ContainsFunc(needles, func(s string) bool { return !strings.Contains(s, "\n") }) {
		return nil, errors.New("the pattern has a line break, and each line is matched by itself; search for one of its lines, with context")
	}
	if m.folded && len(needles) > 0 {
		// The Kelvin sign and the long s are the other cases of two ASCII letters.
		for letter, other := range map[string]string{"k": "\u212a", "s": "\u017f"} {
			if slices.ContainsFunc(needles, func(s string) bool { return strings.Contains(s, letter) }) {
				needles = append(needles, other)
			}
		}
	}
	for _, s := range needles {
		m.needles = append(m.needles, []byte(s))
	}
	m.plain = tree.Op == syntax.OpLiteral && !m.folded && slices.Equal(needles, []string{string(tree.Rune)})
	return m, nil
}

func folds(re *syntax.Regexp) bool {
	return re.Op == syntax.OpLiteral && re.Flags&syntax.FoldCase != 0 || slices.ContainsFunc(re.Sub, folds)
}

// required returns strings of which every match of re holds one, or nil if it knows none.
func (m *matcher) required(re *syntax.Regexp) (best []string) {
	switch re.Op {
	case syntax.OpLiteral:
		for _, run := range strings.FieldsFunc(string(re.Rune), func(r rune) bool { return !m.spells(r) }) {
			best = better(best, []string{m.needle(run)})
		}
	case syntax.OpCharClass:
		for bounds := range slices.Chunk(re.Rune, 2) {
			for r := bounds[0]; r <= bounds[1]; r++ {
				if best = append(best, m.needle(string(r))); len(best) > 10 || !m.spells(r) {
					return nil
				}
			}
		}
	case syntax.OpCapture, syntax.OpPlus:
		return m.required(re.Sub[0])
	case syntax.OpRepeat:
		if re.Min > 0 {
			return m.required(re.Sub[0])
		}
	case syntax.OpConcat:
		for _, sub := range re.Sub {
			best = better(best, m.required(sub))
		}
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			more := m.required(sub)
			if best = append(best, more...); more == nil || len(best) > maxNeedles {
				return nil
			}
		}
	}
	return best
}

// spells reports whether a rune of the pattern matches only one sequence of bytes, ASCII's cases aside.
func (m *matcher) spells(r rune) bool {
	return r != utf8.RuneError && utf8.ValidRune(r) && (!m.folded || r < utf8.RuneSelf || unicode.SimpleFold(r) == r)
}

func (m *matcher) needle(s string) string {
	if m.folded {
		return string(lowerASCII(nil, []byte(s)))
	}
	return s
}

// better returns the needles that are likely to be found less often.
func better(a, b []string) []string {
	worth := func(needles []string) int {
		shortest := len(slices.MinFunc(needles, func(x, y string) int { return len(x) - len(y) }))
		return 8*min(shortest, 16) - len(needles)
	}
	if a == nil || b != nil && worth(b) > worth(a) {
		return b
	}
	return a
}

// lowerASCII overwrites dst with src in lower case. It takes eight bytes at a step.
func lowerASCII(dst, src []byte) []byte {
	const ones = 0x0101010101010101
	dst = slices.Grow(dst[:0], len(src))[:len(src)]
	i := 0
	for ; i+8 <= len(src); i += 8 {
		word := binary.LittleEndian.Uint64(src[i:])
		low := word & (0x7f * ones)
		// Each sum carries into a byte's top bit from a bound upwards.
		upper := (low + (0x80-'A')*ones) &^ (low + (0x80-'Z'-1)*ones) &^ word & (0x80 * ones)
		binary.LittleEndian.PutUint64(dst[i:], word|upper>>2)
	}
	for ; i < len(src); i++ {
		if dst[i] = src[i]; 'A' <= src[i] && src[i] <= 'Z' {
			dst[i] += 'a' - 'A'
		}
	}
	return dst
}

// finder is a matcher at work on one text. It is not safe for concurrent use.
type finder struct {
	*matcher
	text, haystack, lower []byte
	found                 []int // where each needle is next, or -1 if that is not known
}

func (f *finder) reset(text []byte) {
	f.text, f.haystack = text, text
	if f.folded && len(f.needles) > 0 {
		f.lower = lowerASCII(f.lower, text)
		f.haystack = f.lower
	}
	f.found = f.found[:0]
	for range f.needles {
		f.found = append(f.found, -1)
	}
}

// candidate returns a place in the first line that may match, from the line that starts at from.
func (f *finder) candidate(from int) int {
	if len(f.needles) == 0 {
		return from
	}
	first := len(f.text)
	for i, needle := range f.needles {
		if f.found[i] < from {
			f.found[i] = len(f.text)
			if at := bytes.Index(f.haystack[from:], needle); at >= 0 {
				f.found[i] = from + at
			}
		}
		first = min(first, f.found[i])
	}
	return first
}

// next returns the start of the first matching line from the one at from, and where the line after
// it starts. The start is -1 if there is none, or if ctx has ended.
func (f *finder) next(ctx context.Context, from int) (start, end int) {
	for work := 0; from < len(f.text); from = end {
		at := f.candidate(from)
		if at == len(f.text) {
			break
		}
		start, end = from+bytes.LastIndexByte(f.text[from:at], '\n')+1, lineEnd(f.text, at)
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
		return bytes.Index(line, m.needles[0])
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
