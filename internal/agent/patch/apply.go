package patch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// placed is a hunk and the lines of the old text that it covers.
type placed struct {
	*hunk
	from, to int
}

// Apply returns the content with the file's hunks applied. It keeps the content's line ends, byte
// order mark and lack of a final newline, unless the hunks spell out a change to them. loose has
// the number of each line where a hunk fitted only with its indentation or punctuation ignored.
func (f *File) Apply(content string) (result string, loose []int, err error) {
	if !f.HasHunks() {
		return content, nil, nil
	}
	mark := ""
	if strings.HasPrefix(content, bom) && !f.spellsMark() {
		mark, content = bom, content[len(bom):]
	}
	t, err := splitText(content)
	if err != nil {
		return "", nil, err
	}
	finder := locator{text: t}
	places := make([]placed, len(f.hunks))
	for i := range f.hunks {
		h := &f.hunks[i]
		at, alike, err := finder.locate(h)
		if err != nil {
			return "", nil, fmt.Errorf("the hunk at line %d of the patch: %w", h.at, err)
		}
		if alike == anySpace {
			loose = append(loose, at+1)
		}
		places[i] = placed{h, at, at + len(h.old())}
		// The next hunk may share the unchanged lines at this one's end.
		places[i].trimContext()
		finder.cursor = places[i].to
		if h.numbered {
			finder.drift = at - h.start
		}
	}
	slices.SortStableFunc(places, func(a, b placed) int { return cmp.Or(a.from-b.from, a.to-b.to) })
	result, err = t.rewrite(places)
	return mark + result, loose, err
}

func (f *File) spellsMark() bool {
	return slices.ContainsFunc(f.hunks, func(h hunk) bool {
		return slices.ContainsFunc(h.lines, func(l line) bool { return strings.HasPrefix(l.text, bom) })
	})
}

// trimContext narrows the place to the lines that change. A hunk of context alone keeps its end.
func (p *placed) trimContext() {
	lead, trail := p.context()
	p.from, p.to = p.from+lead, p.to-trail
}

// context counts the unchanged lines at each end of the hunk.
func (h *hunk) context() (lead, trail int) {
	for lead < len(h.lines) && h.lines[lead].op == ' ' {
		lead++
	}
	for lead+trail < len(h.lines) && h.lines[len(h.lines)-1-trail].op == ' ' {
		trail++
	}
	return lead, trail
}

func (t *text) rewrite(places []placed) (string, error) {
	unended := len(t.lines) > 0 && !strings.HasSuffix(t.lines[len(t.lines)-1], "\n")
	var out []string
	// lastEnd is the line end that the last line of out was given, to be taken off again.
	lastEnd := ""
	keep := func(at int) {
		lastEnd = t.lineEnd(at)
		if strings.HasSuffix(t.lines[at], "\n") {
			out = append(out, t.lines[at])
		} else {
			out = append(out, t.lines[at]+lastEnd)
		}
	}
	next := 0
	for i, p := range places {
		if p.from < next {
			return "", fmt.Errorf("the hunks at lines %d and %d of the patch change the same lines; make them one", places[i-1].at, p.at)
		}
		for ; next < p.from; next++ {
			keep(next)
		}
		lead, trail := p.context()
		literal := t.spellsLineEnds(p.hunk, p.from-lead)
		// An added line ends as the line that it replaces, or else as its neighbour in the hunk.
		like, removed := max(0, p.from-1), 0
		if lead == 0 && p.to+trail > p.from {
			like = p.from
		}
		for _, l := range p.lines[lead : len(p.lines)-trail] {
			switch l.op {
			case ' ':
				keep(next)
				like, removed = next, 0
				next++
			case '-':
				removed++
				next++
			case '+':
				if removed > 0 {
					like = next - removed
					removed--
				}
				lastEnd = "\n"
				if !literal {
					l.text, lastEnd = strings.TrimSuffix(l.text, "\r"), t.lineEnd(like)
				}
				out = append(out, l.text+lastEnd)
			}
		}
		if p.to+trail == len(t.lines) && p.oldUnended != p.newUnended {
			unended = p.newUnended
		}
	}
	for ; next < len(t.lines); next++ {
		keep(next)
	}
	if unended && len(out) > 0 {
		out[len(out)-1] = strings.TrimSuffix(out[len(out)-1], lastEnd)
	}
	return strings.Join(out, ""), nil
}

// spellsLineEnds reports whether a hunk at an index has carriage returns, and has them just where
// the text does. It was then made by a program, and its added lines are right as they are.
func (t *text) spellsLineEnds(h *hunk, at int) bool {
	old := h.old()
	return slices.ContainsFunc(h.lines, func(l line) bool { return strings.HasSuffix(l.text, "\r") }) &&
		slices.EqualFunc(old, t.lines[at:at+len(old)], func(want, got string) bool { return want == strings.TrimSuffix(got, "\n") })
}

// lineEnd returns how a line ends or, for a last line without an end, how the one before it does.
func (t *text) lineEnd(at int) string {
	if at < len(t.lines) && !strings.HasSuffix(t.lines[at], "\n") {
		at--
	}
	if at >= 0 && at < len(t.lines) && strings.HasSuffix(t.lines[at], "\r\n") {
		return "\r\n"
	}
	return "\n"
}
