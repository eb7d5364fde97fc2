package changes

import (
	"bytes"
	"encoding/binary"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Rules past these limits are dropped, which only shows more changes.
const (
	maxRules     = 10_000
	maxRuleBytes = 512
	maxRuleStars = 12
	maxRuleFile  = 1 << 20
)

// rule is a line of a .gitignore file.
type rule struct {
	pattern  string
	dir      string // of the file, with a final slash
	anchored bool   // matches the path from dir, not the last name
	negated  bool
	dirsOnly bool
}

func parseRules(dir string, data []byte) []rule {
	var rules []rule
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		line = strings.TrimRight(line, "\r\n")
		for strings.HasSuffix(line, " ") && !strings.HasSuffix(line, `\ `) {
			line = line[:len(line)-1]
		}
		if strings.HasPrefix(line, "#") || len(line) > maxRuleBytes || strings.Count(line, "*") > maxRuleStars {
			continue
		}
		r := rule{dir: dir}
		line, r.negated = strings.CutPrefix(line, "!")
		line, r.dirsOnly = strings.CutSuffix(line, "/")
		r.anchored = strings.Contains(line, "/")
		if strings.HasSuffix(line, "/**") {
			line += "/*" // for git it does not match the folder itself
		}
		if r.pattern = escapeBraces(strings.TrimPrefix(line, "/")); r.pattern != "" && doublestar.ValidatePattern(r.pattern) {
			rules = append(rules, r)
		}
	}
	return rules
}

// escapeBraces hides braces, which mean nothing to git, from the matcher.
func escapeBraces(pattern string) string {
	var b strings.Builder
	escaped := false
	for _, c := range []byte(pattern) {
		if !escaped && (c == '{' || c == '}') {
			b.WriteByte('\\')
		}
		b.WriteByte(c)
		escaped = !escaped && c == '\\'
	}
	return b.String()
}

// matchRules gives the verdict of the last rule that matches. Every rule is
// from a folder above name.
func matchRules(rules []rule, name string, isDir bool) bool {
	for _, r := range slices.Backward(rules) {
		subject := path.Base(name)
		if r.anchored {
			subject = name[len(r.dir):]
		}
		if (isDir || !r.dirsOnly) && doublestar.MatchUnvalidated(r.pattern, subject) {
			return !r.negated
		}
	}
	return false
}

// trackedPaths reads the names in a git index of version 2, 3 or 4 with SHA-1
// ids. It returns false for anything else, and for a split index.
func trackedPaths(index []byte, visit func(name []byte)) bool {
	const (
		header   = 12
		fixed    = 62 // stat data, id and flags
		extended = 0x4000
		nameMask = 0x0fff
	)
	if len(index) < header || string(index[:4]) != "DIRC" {
		return false
	}
	format, count := binary.BigEndian.Uint32(index[4:]), binary.BigEndian.Uint32(index[8:])
	if format < 2 || format > 4 {
		return false
	}
	var name []byte
	rest := index[header:]
	for range count {
		if len(rest) < fixed+2 {
			return false
		}
		at, flags := fixed, binary.BigEndian.Uint16(rest[fixed-2:])
		if flags&extended != 0 {
			at += 2
		}
		drop := len(name)
		if format == 4 { // a name is the one before, less a count of bytes, plus a suffix
			drop = -1
			for more := true; more; at++ {
				if at >= len(rest) || drop > len(name) {
					return false
				}
				drop, more = (drop+1)<<7|int(rest[at]&0x7f), rest[at]&0x80 != 0
			}
		}
		end := bytes.IndexByte(rest[at:], 0)
		if end < 0 || drop > len(name) {
			return false
		}
		name = append(name[:len(name)-drop], rest[at:at+end]...)
		if at += end + 1; format != 4 {
			at = (at + 7) &^ 7
		}
		if at > len(rest) || len(name) == 0 || min(len(name), nameMask) != int(flags&nameMask) {
			return false
		}
		visit(name)
		rest = rest[at:]
	}
	return !bytes.HasPrefix(rest, []byte("link"))
}
