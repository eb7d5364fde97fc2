package patch

import (
	"strings"
)

// This file reads OpenAI's format:
//
//	*** Begin Patch
//	*** Add File: PATH       then lines that start with +
//	*** Delete File: PATH
//	*** Update File: PATH    then perhaps "*** Move to: PATH", then hunks
//	@@ an anchor             optional, and may repeat to narrow the place down
//	 context, -old and +new lines
//	*** End of File          optional: the hunk is at the end
//	*** End Patch

const (
	beginPatch = "Begin Patch"
	endPatch   = "End Patch"
	addFile    = "Add File"
	deleteFile = "Delete File"
	updateFile = "Update File"
	moveTo     = "Move to"
	endOfFile  = "End of File"
)

// marker returns which marker a line is, if any, and the path after it.
func marker(text string) (kind, name string) {
	rest, ok := strings.CutPrefix(text, "***")
	if !ok {
		return "", ""
	}
	word, name, _ := strings.Cut(rest, ":")
	word = strings.Trim(word, "* \t\r")
	for _, kind := range []string{beginPatch, endPatch, addFile, deleteFile, updateFile, moveTo, endOfFile} {
		if strings.EqualFold(word, kind) {
			return kind, strings.TrimSpace(name)
		}
	}
	return "", ""
}

func startsEnvelope(text string) bool {
	kind, _ := marker(strings.TrimSpace(text))
	return kind == beginPatch || kind == addFile || kind == deleteFile || kind == updateFile
}

func (p *parser) envelope() error {
	p.unindentLastMarker()
	begun, ended := false, false
	for p.more() {
		at := p.i
		kind, name := marker(strings.TrimSpace(p.line()))
		switch {
		case kind == beginPatch:
			begun, ended = true, false
			p.i++
		case kind == endPatch:
			ended = true
			p.i++
		case kind == addFile || kind == deleteFile || kind == updateFile:
			ended = false
			f, err := p.section(kind, name)
			if err == nil {
				err = p.add(f, at)
			}
			if err != nil {
				return err
			}
		case strings.TrimSpace(p.line()) == "" || kind == endOfFile || ended && !p.has(p.i, "@@") && !p.has(p.i, "+"):
			p.i++
		default:
			return p.errorf("expected *** Add File: PATH, *** Update File: PATH, *** Delete File: PATH or *** End Patch, and got %.60q", p.line())
		}
	}
	if begun && !ended {
		return p.errorf("*** End Patch is missing, so the patch may have been cut short; send all of it")
	}
	return nil
}

// unindentLastMarker allows spaces before the closing marker. Anywhere else, they make a line context.
func (p *parser) unindentLastMarker() {
	for i := len(p.lines) - 1; i >= 0; i-- {
		text := strings.TrimSpace(p.lines[i])
		if kind, _ := marker(text); kind == endPatch {
			p.lines[i] = text
			return
		}
	}
}

// section reads what follows the marker of one file.
func (p *parser) section(kind, name string) (File, error) {
	if name == "" {
		return File{}, p.errorf("the path is missing after *** %s:", kind)
	}
	p.i++
	switch kind {
	case addFile:
		if p.has(p.i, "@@") {
			p.i++
		}
		h := hunk{at: p.i, atEnd: true}
		err := p.body(&h, p.trimBare(p.nextMarker(false)), true)
		return File{To: name, hunks: []hunk{h}}, err
	case deleteFile:
		// Some models list the lines that go.
		for p.has(p.i, "-") || p.has(p.i, "@@") {
			p.i++
		}
		return File{From: name}, nil
	}
	f := File{From: name, To: name}
	if p.more() {
		if kind, to := marker(p.line()); kind == moveTo {
			if to == "" {
				return f, p.errorf("the path is missing after *** Move to:")
			}
			f.To = to
			p.i++
		}
	}
	if p.startsNames(p.i) && p.has(p.i+2, "@@") {
		p.i += 2 // a unified diff's header, which repeats the path
	}
	for {
		for p.more() && isBare(p.line()) {
			p.i++
		}
		if p.i == p.nextMarker(true) && !p.has(p.i, "@@") {
			return f, nil
		}
		h, err := p.anchoredHunk()
		if err != nil {
			return f, err
		}
		if len(h.lines) > 0 {
			f.hunks = append(f.hunks, h)
		}
	}
}

func (p *parser) anchoredHunk() (hunk, error) {
	h := hunk{at: p.i + 1}
	for ; p.has(p.i, "@@"); p.i++ {
		h.readHeader(p.line())
	}
	h.anchored = !h.numbered
	end := p.nextMarker(true)
	if end < len(p.lines) {
		if kind, _ := marker(p.lines[end]); kind == endOfFile {
			h.atEnd = true
		}
	}
	closed := h.atEnd
	err := p.body(&h, p.trimBare(end), false)
	p.i = end
	if closed {
		p.i++
	}
	// In this format, lines that are added with nothing to place them go at the end.
	h.atEnd = h.atEnd || !h.numbered && len(h.anchors) == 0 && len(h.old()) == 0
	return h, err
}

// nextMarker returns the index of the next marker or, with orHunk, of the next "@@" before it.
func (p *parser) nextMarker(orHunk bool) int {
	for i := p.i; i < len(p.lines); i++ {
		if kind, _ := marker(p.lines[i]); kind != "" || orHunk && p.has(i, "@@") {
			return i
		}
	}
	return len(p.lines)
}
