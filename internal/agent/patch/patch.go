// Package patch reads the patches and edits that models write, and applies them to text. It
// touches no file.
//
// [Parse] takes unified diffs, with or without git's headers, and OpenAI's format, which starts
// with "*** Begin Patch". Models miscount, so [File.Apply] finds a hunk by its lines. Line numbers
// and anchors only choose among the places that match, and if they cannot, that is an error.
//
// Libraries such as go-gitdiff do not serve here. They end a hunk by the counts in its header and
// apply it at its line number, which are the two things that a model gets wrong.
//
// Every error is short, and tells a model what to send instead.
package patch

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// Limits of one patch, and of the text that it applies to.
const (
	MaxBytes = 16 << 20
	MaxFiles = 1000
	MaxLines = 2_000_000
)

const bom = "\ufeff"

// File is what a patch does to one file.
type File struct {
	// From is empty for a new file, and To for a deleted one. If they differ, the file moves.
	From, To string
	// Copy says that From stays, and is read as it was before the patch.
	Copy bool
	// Others are further readings of a header that names the file in an unclear way. They are
	// for when From does not exist.
	Others []string
	// Mode is 0o644, 0o755 or fs.ModeSymlink, or 0 if the patch sets none.
	Mode fs.FileMode
	// Link says that the file is a symlink, and that the hunks are about its target.
	Link bool

	hunks []hunk
}

// HasHunks reports whether the patch says anything about the file's content.
func (f *File) HasHunks() bool { return len(f.hunks) > 0 }

// FromNothing reports whether the hunks say that the file was empty or missing.
func (f *File) FromNothing() bool {
	return len(f.hunks) == 1 && f.hunks[0].numbered && f.hunks[0].start == 0 && len(f.hunks[0].old()) == 0
}

type hunk struct {
	at    int // the line of the patch where it starts, for errors
	lines []line

	numbered bool
	start    int // the index of its first line in the old text, if numbered
	// anchors are lines that come before it in the text, the outermost first.
	anchors []string
	// anchored says that the anchors bind. A unified diff's heading only breaks a tie.
	anchored bool
	atEnd    bool

	oldUnended, newUnended bool // that side has no final newline
}

// line is a line of a hunk. Its text keeps a carriage return, and has no newline.
type line struct {
	op   byte // ' ', '-' or '+'
	text string
}

// old returns the lines that the hunk expects.
func (h *hunk) old() []string {
	var texts []string
	for _, l := range h.lines {
		if l.op != '+' {
			texts = append(texts, l.text)
		}
	}
	return texts
}

// parser is a position among the lines of a patch.
type parser struct {
	lines []string
	i     int
	files []File
}

// Parse reads a patch of either format. It skips code fences and prose around the patch.
func Parse(text string) ([]File, error) {
	if len(text) > MaxBytes || strings.Count(text, "\n") > MaxLines {
		return nil, fmt.Errorf("the patch is over %d MiB or %d lines; send it in parts", MaxBytes>>20, MaxLines)
	}
	p := &parser{lines: strings.Split(strings.TrimSuffix(strings.TrimPrefix(text, bom), "\n"), "\n")}
	for p.more() && !startsEnvelope(p.line()) && !p.startsFile(p.i) {
		if strings.HasPrefix(p.line(), "@@") {
			return nil, p.errorf("a hunk comes before any file name; put the lines --- a/PATH and +++ b/PATH above it")
		}
		p.i++
	}
	if !p.more() {
		return nil, errors.New("the patch names no file; send a unified diff (--- a/PATH, +++ b/PATH, @@, then the lines), " +
			"or *** Begin Patch, *** Update File: PATH, @@, the lines, *** End Patch")
	}
	// A header's carriage return belongs to the patch. Without one, those in hunks belong to the files.
	if strings.HasSuffix(p.line(), "\r") {
		for i := range p.lines {
			p.lines[i] = strings.TrimSuffix(p.lines[i], "\r")
		}
	}
	parse := p.unified
	if startsEnvelope(p.line()) {
		parse = p.envelope
	}
	if err := parse(); err != nil {
		return nil, err
	}
	if len(p.files) == 0 {
		return nil, errors.New("the patch names no file; add a line such as *** Update File: PATH")
	}
	return p.files, nil
}

func (p *parser) more() bool   { return p.i < len(p.lines) }
func (p *parser) line() string { return p.lines[p.i] }

func (p *parser) has(i int, prefix string) bool {
	return i < len(p.lines) && strings.HasPrefix(p.lines[i], prefix)
}

func (p *parser) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d of the patch: %s", min(p.i+1, len(p.lines)), fmt.Sprintf(format, args...))
}

// add checks a file, whose header is at index at, and adds it to the result.
func (p *parser) add(f File, at int) error {
	var problem string
	switch {
	case len(p.files) == MaxFiles:
		problem = fmt.Sprintf("a patch holds at most %d files; send it in parts", MaxFiles)
	case f.From == "" && f.To == "":
		problem = "the header names no file"
	case f.From == f.To && f.Mode == 0 && !f.HasHunks():
		problem = fmt.Sprintf("%.200q has no hunk; add @@ and the lines to change", f.From)
	default:
		p.files = append(p.files, f)
		return nil
	}
	p.i = at
	return p.errorf("%s", problem)
}

// body reads a hunk's lines, up to index end. A line without a mark is taken for context that has
// lost its space, which is safe since context has to match the file. A new file has nothing to match.
func (p *parser) body(h *hunk, end int, isNew bool) error {
	for ; p.i < end; p.i++ {
		text := p.line()
		switch {
		case isNoNewline(text) && len(h.lines) > 0:
			op := h.lines[len(h.lines)-1].op
			h.oldUnended = h.oldUnended || op != '+'
			h.newUnended = h.newUnended || op != '-'
			h.atEnd = true
		case isNew && isBare(text):
			h.lines = append(h.lines, line{'+', text})
		case isNew && text[0] != '+':
			return p.errorf("each line of a new file starts with +, and %.60q does not", text)
		case text != "" && strings.IndexByte(" +-", text[0]) >= 0:
			h.lines = append(h.lines, line{text[0], text[1:]})
		default:
			h.lines = append(h.lines, line{' ', text})
		}
	}
	return nil
}

// trimBare moves end back over the empty lines that set a hunk apart from what follows.
func (p *parser) trimBare(end int) int {
	for end > p.i && isBare(p.lines[end-1]) {
		end--
	}
	return end
}

func isBare(text string) bool { return text == "" || text == "\r" }

// isNoNewline goes by the mark alone, since diff translates the words.
func isNoNewline(text string) bool {
	return strings.HasPrefix(text, `\ `) || strings.HasPrefix(text, `\No newline`)
}
