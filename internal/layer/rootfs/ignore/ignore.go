// Package ignore reads the rules of .gitignore files, as hostile input, and matches paths
// against them.
package ignore

import (
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
)

// Rules beyond these limits are dropped. At worst, an ignored file then counts as
// any other.
const (
	maxRules     = 10_000
	maxRuleBytes = 512
	maxRuleStars = 12
)

// MaxFile is how much of a file of rules is worth reading.
const MaxFile = 1 << 20

// Rules are the rules in force in a directory, the weakest first.
type Rules []rule

// With returns the rules followed by those in the text of a file in dir, which is "" for the top
// and otherwise ends in a slash. It leaves rules as they are.
func (rules Rules) With(dir string, data []byte) Rules {
	more := parseRules(dir, data)
	return append(slices.Clip(rules), more[:min(len(more), maxRules-len(rules))]...)
}

// rule is a line of a .gitignore file.
type rule struct {
	pattern  glob.Matcher
	needs    glob.Bytes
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
			line += "/*" // for git it does not match the directory itself
		}
		if text := escapeBraces(strings.TrimPrefix(line, "/")); text != "" && doublestar.ValidatePattern(text) {
			r.pattern = glob.NewMatcher(text)
			r.needs = r.pattern.Needs()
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

// Match gives the verdict of the last rule that matches. Every rule is from a directory above name.
func (rules Rules) Match(name string, isDir bool) bool {
	base := name[strings.LastIndexByte(name, '/')+1:]
	inBase := glob.BytesOf(base)
	from, inPath := -1, inBase // the bytes of name[from:]
	for i := len(rules) - 1; i >= 0; i-- {
		r, subject, has := &rules[i], base, inBase
		if r.anchored {
			if subject = name[len(r.dir):]; from != len(r.dir) {
				from, inPath = len(r.dir), glob.BytesOf(subject)
			}
			has = inPath
		}
		if r.needs&^has == 0 && (isDir || !r.dirsOnly) && r.pattern.Match(subject) {
			return !r.negated
		}
	}
	return false
}

// Covers reports whether git's rules match a file or a directory above it. Its
// name is relative to the top of the working tree. rulesIn returns the text of a
// directory's rules; the top is "", and any other directory ends in a slash.
func Covers(name string, rulesIn func(dir string) []byte) bool {
	var rules Rules
	dir := ""
	for part := range strings.SplitSeq(name, "/") {
		rules = rules.With(dir, rulesIn(dir))
		if rules.Match(dir+part, dir+part != name) {
			return true
		}
		dir += part + "/"
	}
	return false
}

// Ignorer applies git's rules to many paths, and reads each directory's rules once.
type Ignorer struct {
	read  func(name string, limit int64) []byte
	rules map[string]Rules // all that are in force, by directory as in rule
}

// NewIgnorer returns an Ignorer for the working tree whose files read returns.
func NewIgnorer(read func(name string, limit int64) []byte) *Ignorer {
	return &Ignorer{read: read, rules: map[string]Rules{}}
}

// Outermost returns the shortest ignored path that name is or lies in, or "".
func (g *Ignorer) Outermost(name string, isDir bool) string {
	var above Rules
	dir := ""
	for part := range strings.SplitSeq(name, "/") {
		rules, known := g.rules[dir]
		if !known {
			if dir == "" {
				above = above.With("", g.read(".git/info/exclude", MaxFile))
			}
			rules = above.With(dir, g.read(dir+".gitignore", MaxFile))
			g.rules[dir] = rules
		}
		if rules.Match(dir+part, isDir || dir+part != name) {
			return dir + part
		}
		above, dir = rules, dir+part+"/"
	}
	return ""
}
