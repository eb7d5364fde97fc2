package patch

import (
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const gitHeader = "diff --git "

var hunkNumbers = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^-(\d{1,9})(?:, ?(\d{1,9}))?\s+\+\d{1,9}(?:, ?(\d{1,9}))?\s*(?:@@|$)`)
})

// readHeader takes in a line that starts with "@@", and returns its counts of lines, if it has them.
func (h *hunk) readHeader(text string) (olds, news int) {
	rest := strings.TrimSpace(text[2:])
	if m := hunkNumbers().FindStringSubmatch(rest); m != nil {
		number := func(digits string) int {
			if digits == "" {
				return 1
			}
			n, _ := strconv.Atoi(digits)
			return n
		}
		h.numbered, h.start, olds, news = true, number(m[1]), number(m[2]), number(m[3])
		if olds > 0 { // an empty range names the line before it
			h.start = max(0, h.start-1)
		}
		rest = rest[len(m[0]):]
	} else if inner, after, closed := strings.Cut(rest, "@@"); closed && (strings.Trim(inner, ". …") == "" || inner[0] == '-') {
		rest = after // a stand-in for the numbers, as in "@@ ... @@"
	}
	if rest = strings.TrimSpace(strings.TrimSuffix(rest, "@@")); strings.Trim(rest, ".…") != "" {
		h.anchors = append(h.anchors, rest)
	}
	return olds, news
}

func (p *parser) startsNames(i int) bool { return p.has(i, "--- ") && p.has(i+1, "+++ ") }
func (p *parser) startsFile(i int) bool  { return p.has(i, gitHeader) || p.startsNames(i) }

// endsHunk reports whether line i cannot be part of a hunk whose counts are of no use.
func (p *parser) endsHunk(i int) bool {
	if i == len(p.lines) || p.has(i, "@@") || p.has(i, "diff -") || p.has(i, "Index: ") || p.has(i, "```") {
		return true
	}
	kind, _ := marker(p.lines[i])
	return kind != "" || p.startsNames(i) && (p.has(i+2, "@@") || namesOneFile(p.lines[i][4:], p.lines[i+1][4:]))
}

func (p *parser) unified() error {
	// Prose after the last code fence may hold a list, whose items look like removed lines.
	prose := len(p.lines)
	if slices.ContainsFunc(p.lines[:p.i], func(text string) bool { return strings.HasPrefix(text, "```") }) {
		for i := p.i; i < len(p.lines); i++ {
			if p.has(i, "```") {
				prose = i
			}
		}
	}
	for p.more() {
		at, text := p.i, p.line()
		switch {
		case p.startsFile(p.i):
			f, err := p.file()
			if err == nil {
				err = p.add(f, at)
			}
			if err != nil {
				return err
			}
		case startsEnvelope(text):
			return p.envelope()
		case p.has(p.i, "Binary files "):
			return p.errorf("a binary file cannot be patched; leave it out, and write it with a command")
		case p.has(p.i, "@@") || p.i < prose && (p.has(p.i, "+") || p.has(p.i, "-") && strings.Trim(text, "- ") != ""):
			return p.errorf("%.60q is outside any hunk; start each line of a hunk with a space, - or +, and each file with --- and +++", text)
		default:
			p.i++
		}
	}
	return nil
}

// file reads the headers and hunks of one file.
func (p *parser) file() (File, error) {
	var h header
	if rest, ok := strings.CutPrefix(p.line(), gitHeader); ok {
		h.git = true
		h.old, h.new = splitNames(strings.TrimSpace(rest))
		p.i++
		if err := p.gitHeaders(&h); err != nil {
			return File{}, err
		}
	}
	if p.startsNames(p.i) {
		h.readNames(p.lines[p.i][4:], p.lines[p.i+1][4:])
		p.i += 2
	}
	f := h.file()
	for {
		for p.more() && isBare(p.line()) {
			p.i++
		}
		// The first hunk may lack even its "@@".
		headless := !f.HasHunks() && !p.endsHunk(p.i) && strings.IndexByte(" +-", p.line()[0]) >= 0 && p.line() != "-- "
		if !headless && !p.has(p.i, "@@") {
			return f, nil
		}
		if p.has(p.i, "@@@") {
			return f, p.errorf("the combined diff of a merge cannot be applied; send a diff against one version")
		}
		next, err := p.hunk(h.git, f.From == "")
		if err != nil {
			return f, err
		}
		if len(next.lines) > 0 {
			f.hunks = append(f.hunks, next)
		}
	}
}

func (p *parser) gitHeaders(h *header) error {
	for ; p.more(); p.i++ {
		text := strings.TrimSpace(p.line())
		value := ""
		is := func(key string) (ok bool) {
			value, ok = strings.CutPrefix(text, key)
			return ok
		}
		mode, sets := "", false
		switch {
		case is("new file mode "):
			h.created, mode, sets = true, value, true
		case is("deleted file mode "):
			h.deleted, mode = true, value
		case is("new mode "):
			mode, sets = value, true
		case is("index "):
			_, mode, _ = strings.Cut(value, " ")
		case is("rename from "):
			h.from = unquote(value)
		case is("copy from "):
			h.from, h.copied = unquote(value), true
		case is("rename to ") || is("copy to "):
			h.to = unquote(value)
		case is("old mode ") || is("similarity index ") || is("dissimilarity index "):
		case is("GIT binary patch") || is("Binary files ") && !h.deleted:
			return p.errorf("a binary file cannot be patched; leave it out, and write it with a command")
		case is("Binary files "):
		default:
			return nil
		}
		bits, err := strconv.ParseUint(mode, 8, 32)
		switch {
		case bits == 0o160000:
			return p.errorf("a submodule cannot be patched; leave it out, and use git")
		case bits == 0o120000:
			h.link = true
			if sets {
				h.mode = fs.ModeSymlink
			}
		case !sets:
		case err != nil:
			return p.errorf("%.20q is not a mode; use 100644 or 100755", mode)
		case bits&0o100 != 0:
			h.mode = 0o755
		default:
			h.mode = 0o644
		}
	}
	return nil
}

func (p *parser) hunk(git, isNew bool) (hunk, error) {
	h := hunk{at: p.i + 1, atEnd: isNew}
	var olds, news int
	if p.has(p.i, "@@") {
		olds, news = h.readHeader(p.line())
		p.i++
	}
	end, ok := p.countedEnd(olds, news, git)
	if !ok {
		end = p.apparentEnd(isNew)
	}
	err := p.body(&h, end, isNew)
	if olds > 0 && len(h.old()) == 0 {
		h.numbered = false // nothing could confirm a number from a header that is wrong
	}
	return h, err
}

// countedEnd returns where the hunk ends by its counts, and whether they fit its lines. Only
// the counts can tell a removed "-- x" and an added "++ y" from the start of another file.
func (p *parser) countedEnd(olds, news int, git bool) (end int, ok bool) {
	if olds+news == 0 {
		return 0, false
	}
	for end = p.i; end < len(p.lines) && (olds > 0 || news > 0 || isNoNewline(p.lines[end])); end++ {
		switch text := p.lines[end]; {
		case isNoNewline(text):
		case isBare(text) || text[0] == ' ':
			olds, news = olds-1, news-1
		case text[0] == '-' && (git || !p.startsNames(end) || !p.has(end+2, "@@")):
			olds--
		case text[0] == '+':
			news--
		default:
			return 0, false
		}
	}
	if olds != 0 || news != 0 {
		return 0, false
	}
	if end < len(p.lines) && p.lines[end] == "-- " && !p.endsHunk(end+1) && !p.marked(end+1) {
		return end, true // the signature of git format-patch
	}
	for i := end; !p.endsHunk(i); i++ {
		if p.marked(i) {
			return 0, false
		}
	}
	// Empty lines at the end may fit the counts by chance, and only set the next file apart.
	return p.trimBare(end), true
}

// marked reports whether line i starts as a line of a hunk does.
func (p *parser) marked(i int) bool { return p.has(i, " ") || p.has(i, "+") || p.has(i, "-") }

// apparentEnd returns where the hunk ends by the look of its lines.
func (p *parser) apparentEnd(isNew bool) int {
	end := p.i
	for !p.endsHunk(end) {
		end++
	}
	if !isNew {
		// Unmarked lines after an empty one are prose.
		for i := end - 1; i > p.i && !p.marked(i) && !isNoNewline(p.lines[i]); i-- {
			if isBare(p.lines[i]) {
				end = i
			}
		}
	}
	return p.trimBare(end)
}
