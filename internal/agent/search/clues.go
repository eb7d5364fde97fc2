package search

import (
	"bytes"
	"encoding/binary"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxClues   = 4
	maxNeedles = 32 // in one clue
)

// clue is strings of which every match of a pattern holds one.
type clue []string

func (c clue) needsLineBreak() bool {
	return !slices.ContainsFunc(c, func(s string) bool { return !strings.Contains(s, "\n") })
}

// worth is higher for a clue that fewer lines are likely to have.
func (c clue) worth() int {
	shortest := slices.MinFunc(c, func(a, b string) int { return len(a) - len(b) })
	return 8*min(len(shortest), 16) - len(c)
}

func folds(re *syntax.Regexp) bool {
	return re.Op == syntax.OpLiteral && re.Flags&syntax.FoldCase != 0 || slices.ContainsFunc(re.Sub, folds)
}

// required returns the clues to re, the best first.
func (m *matcher) required(re *syntax.Regexp) (clues []clue) {
	var either clue
	switch re.Op {
	case syntax.OpLiteral:
		for _, run := range strings.FieldsFunc(string(re.Rune), func(r rune) bool { return !m.spells(r) }) {
			clues = append(clues, clue{run})
		}
	case syntax.OpCharClass:
		for bounds := range slices.Chunk(re.Rune, 2) {
			for r := bounds[0]; r <= bounds[1]; r++ {
				if either = append(either, string(r)); len(either) > maxNeedles || !m.spells(r) {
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
			clues = append(clues, m.required(sub)...)
		}
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			more := m.required(sub)
			if len(more) == 0 {
				return nil
			}
			if either = append(either, more[0]...); len(either) > maxNeedles {
				return nil
			}
		}
	}
	if either != nil {
		return []clue{either}
	}
	slices.SortStableFunc(clues, func(a, b clue) int { return b.worth() - a.worth() })
	return clues
}

// spells reports whether a rune of the pattern matches only one sequence of bytes, ASCII's cases aside.
func (m *matcher) spells(r rune) bool {
	return r != utf8.RuneError && utf8.ValidRune(r) && (!m.folded || r < utf8.RuneSelf || unicode.SimpleFold(r) == r)
}

func (m *matcher) needles(c clue) (needles []needle) {
	if m.folded {
		// The Kelvin sign and the long s are the other cases of two ASCII letters.
		for _, letter := range [][2]string{{"kK", "\u212a"}, {"sS", "\u017f"}} {
			if strings.ContainsAny(strings.Join(c, ""), letter[0]) {
				c = append(c, letter[1])
			}
		}
	}
	for _, s := range c {
		n := needle{bytes: []byte(s)}
		if m.folded {
			n.bytes = lowerASCII(nil, n.bytes)
		}
		for i, b := range n.bytes {
			if strings.IndexByte(byRarity, b) < strings.IndexByte(byRarity, n.bytes[n.rare]) {
				n.rare = i
			}
		}
		needles = append(needles, n)
	}
	return needles
}

// byRarity lists the bytes that are common in code and prose, the rarest first.
const byRarity = "TESxkwv{}=\"y:b/_g,.()hmfpudcl\tsaionrte "

// needle is a string to find.
type needle struct {
	bytes []byte
	rare  int // the index of its rarest byte
}

// find returns the index of the needle in text, or the length of text. It goes by the rarest byte,
// where bytes.Index goes by the first, until that byte proves common.
func (n needle) find(text []byte) int {
	from := 0
	for misses := 0; misses <= 4+from/32; misses++ {
		if from+len(n.bytes) > len(text) {
			return len(text)
		}
		at := bytes.IndexByte(text[from+n.rare:], n.bytes[n.rare])
		if at < 0 {
			return len(text)
		}
		if from += at; bytes.HasPrefix(text[from:], n.bytes) {
			return from
		}
		from++
	}
	if at := bytes.Index(text[from:], n.bytes); at >= 0 {
		return from + at
	}
	return len(text)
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
