package patch

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// locator finds the places of one file's hunks, in their order.
type locator struct {
	*text
	cursor int // the end of the last hunk
	drift  int // how far the last numbered hunk was from its number
}

// locate returns the index of the line at which a hunk starts, and how alike the lines there are.
func (t *locator) locate(h *hunk) (int, likeness, error) {
	old := h.old()
	if len(old) == 0 {
		at, err := t.locateInsertion(h)
		return at, exact, err
	}
	if end := len(t.lines) - len(old); h.atEnd && t.has(old, end) {
		return end, exact, nil
	}
	if h.numbered && t.drift == 0 && h.start >= t.cursor && t.has(old, h.start) {
		return h.start, exact, nil
	}
	misplaced := false
	for l := range likenesses {
		places, err := t.find(old, l)
		if err != nil {
			return 0, l, err
		}
		misplaced = misplaced || len(places) > 0
		places, err = t.narrow(h, places, len(old))
		switch {
		case err != nil:
			return 0, l, err
		case len(places) == 1:
			return places[0], l, nil
		case len(places) > 1:
			return 0, l, ambiguous(places)
		}
	}
	if misplaced {
		return 0, 0, fmt.Errorf("its lines are in the file, but not after %.80q; correct the line with @@", h.anchors[len(h.anchors)-1])
	}
	return 0, 0, fmt.Errorf("its lines are not in the file: %s; read the file again, and copy them exactly", t.nearest(old, false))
}

func ambiguous(places []int) error {
	return fmt.Errorf("it fits %d places, at lines %s; add unchanged lines around it until only one fits",
		len(places), listLines(places, len(places)))
}

// narrow keeps the places that the rest of the hunk speaks for. Being nearer to a wrong line
// number does not count, since a model may have made the number up.
func (t *locator) narrow(h *hunk, places []int, length int) ([]int, error) {
	if len(places) == 0 {
		return nil, nil
	}
	if last := places[len(places)-1]; h.atEnd && last+length == len(t.lines) {
		return []int{last}, nil
	}
	if h.numbered {
		named := slices.DeleteFunc(slices.Clone(places), func(at int) bool {
			return at < t.cursor || at != h.start && at != h.start+t.drift
		})
		if len(named) > 0 {
			return named, nil
		}
	}
	if h.anchored || len(places) > 1 {
		anchors, err := t.findAnchors(h.anchors)
		if err != nil {
			return nil, err
		}
		if below := firstFrom(anchors, t.preferLater(places)); len(below) > 0 {
			return below, nil
		}
		if below := firstFrom(anchors, places); len(below) > 0 || len(anchors) > 0 && h.anchored {
			return below, nil
		}
	}
	return t.preferLater(places), nil
}

// preferLater keeps the places after the last hunk, if there are any, since hunks come in order.
func (t *locator) preferLater(places []int) []int {
	if i, _ := slices.BinarySearch(places, t.cursor); i < len(places) {
		return places[i:]
	}
	return places
}

// firstFrom returns, for each start, the first place that is not before it.
func firstFrom(starts, places []int) []int {
	var firsts []int
	for _, start := range starts {
		if i, _ := slices.BinarySearch(places, start); i < len(places) {
			firsts = append(firsts, places[i])
		}
	}
	return slices.Compact(firsts)
}

// findAnchors returns the lines that the last anchor may mean. It passes over an anchor that the
// text lacks, which leaves the hunk's own lines to decide.
func (t *locator) findAnchors(anchors []string) (found []int, err error) {
	for _, anchor := range anchors {
		places, err := t.find([]string{anchor}, anySpace)
		if err != nil {
			return nil, err
		}
		if len(places) == 0 {
			for at, line := range t.lines {
				if t.work += 1 + len(line)/16; t.work > maxWork {
					return nil, errTooRepetitive
				}
				if strings.Contains(line, anchor) {
					places = append(places, at)
				}
			}
		}
		switch {
		case len(places) == 0:
		case found == nil:
			found = t.preferLater(places)
		default:
			if inner := firstFrom(found, places); len(inner) > 0 {
				found = inner
			}
		}
	}
	return found, nil
}

// locateInsertion is for a hunk that only adds lines, and so has none to be found by.
func (t *locator) locateInsertion(h *hunk) (int, error) {
	switch {
	case len(t.lines) == 0 || h.atEnd:
		return len(t.lines), nil
	case h.numbered && t.drift == 0 && h.start <= len(t.lines):
		return h.start, nil
	case !h.numbered:
		anchors, err := t.findAnchors(h.anchors)
		switch {
		case err != nil:
			return 0, err
		case len(anchors) == 1:
			return anchors[0] + 1, nil
		case len(anchors) > 1:
			return 0, ambiguous(anchors)
		}
	}
	return 0, errors.New("nothing says where its lines go; add unchanged lines before or after them")
}
