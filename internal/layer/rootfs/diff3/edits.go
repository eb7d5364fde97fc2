package diff3

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/rogpeppe/go-internal/diff"
)

// edit replaces the original's lines from start up to end.
type edit struct {
	start, end int
	lines      []line
	// Among repeated lines, an insertion or a deletion has the same result at several
	// places. They lie between first and last.
	first, last int
}

// meets reports whether two edits, one from each side, cannot be made independently.
func (e edit) meets(o edit) bool {
	switch {
	case e.start <= o.end && o.start <= e.end:
		return true
	case e.last < o.first || o.last < e.first:
		return false
	case e.last == o.first || o.last == e.first:
		// They would be adjacent if one slid over. The other may then contain that same
		// insertion or deletion, unless it keeps the number of lines.
		return !e.keepsCount() && !o.keepsCount()
	}
	return true
}

func (e edit) keepsCount() bool { return len(e.lines) == e.end-e.start }

// edits returns, in order, the edits that turn original into edited.
func edits(original, edited []line) []edit {
	// The library matches only lines that are unique, and their neighbours. A line can be
	// unique within an edit without being so in the file, so edits are compared again.
	const passes = 4
	list := []edit{{end: len(original), lines: edited}}
	for range passes {
		var finer []edit
		for _, e := range list {
			finer = append(finer, refine(original, e)...)
		}
		list = finer
	}
	for i := range list {
		before, after := 0, len(original)
		if i > 0 {
			before = list[i-1].end
		}
		if i+1 < len(list) {
			after = list[i+1].start
		}
		list[i].findRange(original, before, after)
	}
	return list
}

// findRange sets first and last, within the given bounds.
func (e *edit) findRange(original []line, before, after int) {
	e.first, e.last = e.start, e.end
	// A replacement is a deletion and an insertion, and either can slide.
	for _, block := range [][]line{e.lines, original[e.start:e.end]} {
		first, last, n := e.start, e.end, len(block)
		for n > 0 && first > before && original[first-1] == block[n-1-(e.start-first)%n] {
			first--
		}
		for n > 0 && last < after && original[last] == block[(last-e.end)%n] {
			last++
		}
		e.first, e.last = min(e.first, first), max(e.last, last)
	}
}

// refine splits an edit at the lines that it leaves as they are.
func refine(original []line, whole edit) (parts []edit) {
	if whole.start == whole.end && len(whole.lines) == 0 {
		return nil
	} else if whole.start == whole.end || len(whole.lines) == 0 {
		return []edit{whole}
	}
	// The library gives a unified diff. Since it is shown numbers, no text can be mistaken
	// for that format's own.
	patch := diff.Diff("", numbered(original[whole.start:whole.end]), "", numbered(whole.lines))
	_, hunks, _ := bytes.Cut(patch, []byte("\n+++ \n"))
	var x, y int // the next line of each side
	open := false
	for text := range bytes.Lines(hunks) {
		switch text[0] {
		case '@':
			var count int
			_, _ = fmt.Sscanf(string(text), "@@ -%d,%d +%d,%d", &x, &count, &y, &count)
			x, y, open = max(x-1, 0), max(y-1, 0), false
		case ' ':
			x, y, open = x+1, y+1, false
		default:
			if !open {
				parts, open = append(parts, edit{start: whole.start + x, end: whole.start + x, lines: whole.lines[y:y]}), true
			}
			if part := &parts[len(parts)-1]; text[0] == '-' {
				x, part.end = x+1, part.end+1
			} else {
				y, part.lines = y+1, part.lines[:len(part.lines)+1]
			}
		}
	}
	return parts
}

func numbered(lines []line) (text []byte) {
	for _, n := range lines {
		text = append(strconv.AppendInt(text, int64(n), 36), '\n')
	}
	return text
}
