package patch

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxWork bounds the comparisons for one text, which only endlessly repeated lines come near.
const maxWork = 100_000_000

var errTooRepetitive = errors.New("the file repeats these lines too often to search it; send fewer hunks, with exact line numbers")

// A likeness is a way to compare lines, as the key that alike lines share. The strictest comes first.
type likeness int

const (
	exact likeness = iota // but for the line end
	trailingSpace
	anySpace
	likenesses
)

// punctuation maps what typesetting makes of quotes and dashes back to what a model types.
func punctuation(r rune) rune {
	switch {
	case r >= '\u2010' && r <= '\u2015' || r == '\u2212':
		return '-'
	case r >= '\u2018' && r <= '\u201b':
		return '\''
	case r >= '\u201c' && r <= '\u201f':
		return '"'
	case r == '\u00a0' || r == '\u202f':
		return ' '
	}
	return r
}

func (l likeness) key(text string) string {
	switch l {
	case exact:
		return strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")
	case trailingSpace:
		return strings.TrimRight(text, " \t\r\n")
	default:
		return strings.TrimSpace(strings.Map(punctuation, text))
	}
}

// text is a file's lines, each with its line end.
type text struct {
	lines   []string
	indexes [likenesses]*index
	work    int
}

// index numbers the distinct lines, so that comparing two takes one step however long they are.
type index struct {
	ids    map[string]int32
	lines  []int32 // each line's id
	next   []int32 // for each line, the next with its id, or -1
	first  []int32 // by id
	counts []int32 // by id
}

func splitText(content string) (*text, error) {
	n := strings.Count(content, "\n")
	if n > MaxLines {
		return nil, fmt.Errorf("the file has over %d lines; change it with a command", MaxLines)
	}
	return &text{lines: slices.AppendSeq(make([]string, 0, n+1), strings.Lines(content))}, nil
}

func (t *text) index(l likeness) *index {
	if t.indexes[l] == nil {
		x := &index{ids: map[string]int32{}, lines: make([]int32, len(t.lines)), next: make([]int32, len(t.lines))}
		for i, line := range slices.Backward(t.lines) {
			key := l.key(line)
			id, known := x.ids[key]
			if !known {
				id = int32(len(x.first))
				x.ids[key], x.first, x.counts = id, append(x.first, -1), append(x.counts, 0)
			}
			x.lines[i], x.next[i], x.first[id] = id, x.first[id], int32(i)
			x.counts[id]++
		}
		t.indexes[l] = x
	}
	return t.indexes[l]
}

// lookUp returns the id of each line, or -1 for one that the text lacks.
func (x *index) lookUp(lines []string, l likeness) []int32 {
	ids := make([]int32, len(lines))
	for i, line := range lines {
		id, known := x.ids[l.key(line)]
		if !known {
			id = -1
		}
		ids[i] = id
	}
	return ids
}

// find returns, in order, each index at which the text has these lines.
func (t *text) find(lines []string, l likeness) ([]int, error) {
	x := t.index(l)
	ids := x.lookUp(lines, l)
	if slices.Contains(ids, -1) {
		return nil, nil
	}
	rarest := 0
	for i, id := range ids {
		if x.counts[id] < x.counts[ids[rarest]] {
			rarest = i
		}
	}
	var places []int
	for at := x.first[ids[rarest]]; at >= 0; at = x.next[at] {
		if t.work += len(ids); t.work > maxWork {
			return nil, errTooRepetitive
		}
		if start := int(at) - rarest; start >= 0 && start+len(ids) <= len(x.lines) && slices.Equal(x.lines[start:start+len(ids)], ids) {
			places = append(places, start)
		}
	}
	return places, nil
}

// has reports whether the text has exactly these lines at an index.
func (t *text) has(lines []string, start int) bool {
	return start >= 0 && start+len(lines) <= len(t.lines) &&
		slices.EqualFunc(t.lines[start:start+len(lines)], lines, func(a, b string) bool { return exact.key(a) == exact.key(b) })
}

// nearest describes the place that is most like lines, which the text does not have. With partial,
// the first of them may be only the end of a line, and the last only the start of one.
func (t *text) nearest(lines []string, partial bool) string {
	start, ok := t.mostAlike(lines)
	if !ok {
		return "nothing in the file is like it"
	}
	for i, want := range lines {
		want = exact.key(want)
		if start+i < 0 {
			continue
		}
		if start+i >= len(t.lines) {
			return fmt.Sprintf("the nearest is at line %d, but the file ends before %s", max(start, 0)+1, excerpt(want, 0))
		}
		got := exact.key(t.lines[start+i])
		if got == want || partial && (i == 0 && strings.HasSuffix(got, want) || i == len(lines)-1 && strings.HasPrefix(got, want)) {
			continue
		}
		how := "differs"
		if strings.Join(strings.Fields(got), "") == strings.Join(strings.Fields(want), "") {
			how = "differs only in whitespace"
		}
		same := commonPrefix(got, want)
		return fmt.Sprintf("the nearest is at line %d, where line %d %s: the file has %s, not %s",
			max(start, 0)+1, start+i+1, how, excerpt(got, same), excerpt(want, same))
	}
	return fmt.Sprintf("the nearest is at line %d", max(start, 0)+1)
}

// mostAlike lets each line vote for the starts that it would fit. A rare line counts for more.
func (t *text) mostAlike(lines []string) (start int, ok bool) {
	const common = 100
	lines = lines[:min(len(lines), 1000)]
	x := t.index(anySpace)
	votes := map[int]int{}
	for i, id := range x.lookUp(lines, anySpace) {
		if id < 0 || x.counts[id] > common || strings.TrimSpace(lines[i]) == "" {
			continue
		}
		for at := x.first[id]; at >= 0; at = x.next[at] {
			votes[int(at)-i] += common + common/int(x.counts[id])
		}
	}
	most := 0
	for at, n := range votes {
		if n > most || n == most && at < start {
			start, most = at, n
		}
	}
	if most > 0 {
		return start, true
	}
	// No whole line is there, so take the line that shares the most words with the longest.
	longest := 0
	for i := range lines {
		if len(lines[i]) > len(lines[longest]) {
			longest = i
		}
	}
	words := strings.FieldsFunc(lines[longest], func(r rune) bool { return strings.ContainsRune(" \t\r\n()[]{},.;:=\"'", r) })
	words = words[:min(len(words), 12)]
	for at, line := range t.lines {
		n := 0
		for _, word := range words {
			if strings.Contains(line, word) {
				n += len(word)
			}
		}
		if n > most {
			start, most = at-longest, n
		}
	}
	return start, most > 0 && 2*most >= len(strings.Join(words, ""))
}

func commonPrefix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// excerpt quotes the part of a line around a byte.
func excerpt(line string, around int) string {
	from := max(0, around-60)
	to := min(len(line), from+120)
	quoted := strconv.Quote(line[from:to])
	if from > 0 {
		quoted = "…" + quoted
	}
	if to < len(line) {
		quoted += "…"
	}
	return quoted
}

// listed is how many places an error names.
const listed = 10

// listLines names the first of total places, which are indexes of lines.
func listLines(places []int, total int) string {
	var numbers []string
	for _, at := range places[:min(len(places), listed)] {
		numbers = append(numbers, strconv.Itoa(at+1))
	}
	if total > len(numbers) {
		numbers = append(numbers, "…")
	}
	return strings.Join(numbers, ", ")
}
