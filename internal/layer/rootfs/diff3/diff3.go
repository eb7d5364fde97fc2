// Package diff3 merges two edited copies of a text, line by line, as git merge-file does.
//
// The lines are compared by github.com/rogpeppe/go-internal/diff, whose time is bounded
// by n log n whatever a command has written. The merge itself is here, because the Go
// libraries that have one either take quadratic time on hostile input, or join edits
// that overlap.
//
// Where repeated lines leave doubt about which of them an edit touched, git picks one.
// This package reports a conflict instead if the choice could matter. And two edits of one
// side count as one if every line between them is repeated there.
package diff3

import (
	"bytes"
	"slices"
)

// Merge returns base with the edits of both ours and theirs. ok is false if the two
// differ at the same or at adjacent lines. An edit that both made counts once. A line
// includes its ending, so "\r\n", "\n" and none are all different.
func Merge(base, ours, theirs []byte) (merged []byte, ok bool) {
	var known lineTable
	original := known.split(base)
	a, b := edits(original, known.split(ours)), edits(original, known.split(theirs))
	if !bytes.Equal(ours, theirs) && (mayBeOneEdit(original, a, b) || mayBeOneEdit(original, b, a)) {
		return nil, false
	}
	var lines []line
	done := 0
	for len(a) > 0 || len(b) > 0 {
		i, j := nextGroup(a, b)
		group := slices.Concat(a[:i], b[:j])
		start, end := group[0].start, group[0].end
		for _, e := range group {
			start, end = min(start, e.start), max(end, e.end)
		}
		fromOurs, fromTheirs := apply(original, start, end, a[:i]), apply(original, start, end, b[:j])
		if i == 0 {
			fromOurs = fromTheirs
		} else if j > 0 && !slices.Equal(fromOurs, fromTheirs) {
			return nil, false
		}
		lines = append(append(lines, original[done:start]...), fromOurs...)
		a, b, done = a[i:], b[j:], end
	}
	return known.join(append(lines, original[done:]...)), true
}

// mayBeOneEdit reports whether the two sides add the same new line at different places
// that have only repeated lines between them. Those may be one place, aligned in two ways,
// and merging would add the line twice.
func mayBeOneEdit(original []line, a, b []edit) bool {
	count := map[line]int{}
	for _, n := range original {
		count[n]++
	}
	addedBy := map[line]*edit{}
	for i := range a {
		for _, n := range a[i].lines {
			addedBy[n] = &a[i]
		}
	}
	uniqueBefore := make([]int, len(original)+1)
	for i, n := range original {
		uniqueBefore[i+1] = uniqueBefore[i]
		if count[n] == 1 && addedBy[n] == nil {
			uniqueBefore[i+1]++
		}
	}
	for _, e := range b {
		for _, n := range e.lines {
			o := addedBy[n]
			if o != nil && count[n] == 0 && !e.meets(*o) && uniqueBefore[min(e.end, o.end)] == uniqueBefore[max(e.start, o.start)] {
				return true
			}
		}
	}
	return false
}

// nextGroup returns how many of each side's first edits have to be judged together.
func nextGroup(a, b []edit) (i, j int) {
	switch {
	case len(b) == 0:
		return 1, 0
	case len(a) == 0:
		return 0, 1
	case a[0].meets(b[0]):
	case a[0].start < b[0].start:
		return 1, 0
	default:
		return 0, 1
	}
	joins := func(next, lastOfOther edit) bool { return next.start <= lastOfOther.end || next.meets(lastOfOther) }
	for i, j = 1, 1; ; {
		switch {
		case i < len(a) && joins(a[i], b[j-1]):
			i++
		case j < len(b) && joins(b[j], a[i-1]):
			j++
		default:
			return i, j
		}
	}
}

// apply returns original[start:end] with edits made, which all lie in that range.
func apply(original []line, start, end int, edits []edit) (lines []line) {
	for _, e := range edits {
		lines = append(append(lines, original[start:e.start]...), e.lines...)
		start = e.end
	}
	return append(lines, original[start:end]...)
}

// line stands for a line's text. Equal lines have equal numbers.
type line int32

type lineTable struct {
	numbers map[string]line
	texts   [][]byte
}

func (t *lineTable) split(text []byte) (lines []line) {
	if t.numbers == nil {
		t.numbers = map[string]line{}
	}
	for content := range bytes.Lines(text) {
		n, ok := t.numbers[string(content)]
		if !ok {
			n = line(len(t.texts))
			t.numbers[string(content)], t.texts = n, append(t.texts, content)
		}
		lines = append(lines, n)
	}
	return lines
}

func (t *lineTable) join(lines []line) (text []byte) {
	for _, n := range lines {
		text = append(text, t.texts[n]...)
	}
	return text
}
