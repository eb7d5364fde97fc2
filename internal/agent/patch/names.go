package patch

import (
	"cmp"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// header is what the lines above a unified diff's hunks say.
type header struct {
	git      bool
	old, new string // as written, perhaps with a/ and b/
	from, to string // of a rename or a copy, which have no prefix

	created, deleted, copied, link bool
	mode                           fs.FileMode
}

var timestamp = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(` +\d{4}-\d\d-\d\d[ T]\d\d:\d\d[\d:.]*( ?[-+]\d{4})?$`)
})

// readName reads what follows "---" or "+++". It returns "" for a side that does not exist.
func readName(text string) string {
	name, date, tabbed := strings.Cut(strings.TrimSuffix(strings.TrimLeft(text, " "), "\r"), "\t")
	if !tabbed {
		name = strings.TrimSpace(name)
		if at := timestamp().FindStringIndex(name); at != nil {
			name = name[:at[0]]
		}
	}
	switch name = unquote(name); {
	case name == "/dev/null" || name == "dev/null" || name == "a/dev/null" || name == "b/dev/null":
		return ""
	case strings.HasPrefix(date, "1970-01-01 00:00:00.000000000 +0000"): // from diff -N
		return ""
	}
	return name
}

func (h *header) readNames(oldText, newText string) {
	oldName, newName := readName(oldText), readName(newText)
	h.created = h.created || oldName == ""
	h.deleted = h.deleted || newName == ""
	h.old, h.new = cmp.Or(oldName, h.old), cmp.Or(newName, h.new)
}

// namesOneFile reports whether the text after "---" and "+++" is plainly a header.
func namesOneFile(oldText, newText string) bool {
	oldName, newName := readName(oldText), readName(newText)
	return (oldName == "") != (newName == "") || strings.HasPrefix(oldName, "a/") && strings.HasPrefix(newName, "b/")
}

// unquote undoes git's quoting, whose escapes are a subset of Go's.
func unquote(name string) string {
	if strings.HasPrefix(name, `"`) {
		if plain, err := strconv.Unquote(name); err == nil {
			return plain
		}
	}
	return name
}

// splitNames splits the rest of a "diff --git" line, whose names may hold spaces.
func splitNames(text string) (oldName, newName string) {
	if quoted, err := strconv.QuotedPrefix(text); err == nil && text[0] == '"' {
		return unquote(quoted), unquote(strings.TrimSpace(text[len(quoted):]))
	}
	// Unless the file moves, both names are as long, and then other lines give them.
	if half := len(text) / 2; len(text)%2 == 1 && text[half] == ' ' {
		return text[:half], text[half+1:]
	}
	if before, after, ok := strings.Cut(text, " b/"); ok {
		return before, "b/" + after
	}
	oldName, newName, _ = strings.Cut(text, " ")
	return oldName, unquote(cmp.Or(newName, oldName))
}

// file works out which paths the header means.
func (h *header) file() File {
	f := File{Mode: h.mode, Link: h.link}
	oldBare, oldPrefixed := strings.CutPrefix(h.old, "a/")
	newBare, newPrefixed := strings.CutPrefix(h.new, "b/")
	oldTop, oldRest, _ := strings.Cut(h.old, "/")
	newTop, newRest, _ := strings.Cut(h.new, "/")
	twoTrees := oldRest != "" && oldRest == newRest && oldTop != newTop
	switch {
	case h.from != "" && h.to != "":
		f.From, f.To, f.Copy = h.from, h.to, h.copied
	case h.old == h.new:
		f.From, f.To = h.old, h.old
		if oldPrefixed || newPrefixed {
			f.Others = []string{oldRest}
		}
	case oldPrefixed && newPrefixed || oldBare == newBare || h.old == "" || h.new == "":
		f.From, f.To = oldBare, newBare
	case twoTrees && h.git && len(oldTop) == 1 && len(newTop) == 1: // diff.mnemonicPrefix
		f.From, f.To = oldRest, oldRest
	case h.git:
		f.From, f.To = h.old, h.new
	case twoTrees: // diff -r old new
		f.From, f.To, f.Others = oldRest, oldRest, []string{h.new, h.old}
	default: // diff x.orig x
		f.From, f.To, f.Others = h.new, h.new, []string{h.old}
	}
	if h.created {
		f.From, f.Others = "", nil
	}
	if h.deleted {
		f.To = ""
	}
	return f
}
