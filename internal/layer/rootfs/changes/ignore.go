package changes

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
)

// Rules beyond these limits are dropped. At worst, an ignored file then shows as a
// change.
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
			line += "/*" // for git it does not match the directory itself
		}
		r.pattern = escapeBraces(strings.TrimPrefix(line, "/"))
		if r.pattern != "" && doublestar.ValidatePattern(r.pattern) {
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
// from a directory above name.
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

// Ignores reports whether git's rules match a file or a directory above it. Its
// name is relative to the top of the working tree. rulesIn returns the text of a
// directory's rules; the top is "", and any other directory ends in a slash.
func Ignores(name string, rulesIn func(dir string) []byte) bool {
	var rules []rule
	dir := ""
	for part := range strings.SplitSeq(name, "/") {
		more := parseRules(dir, rulesIn(dir))
		rules = append(rules, more[:min(len(more), maxRules-len(rules))]...)
		if matchRules(rules, dir+part, dir+part != name) {
			return true
		}
		dir += part + "/"
	}
	return false
}

// Ignorer applies git's rules to many paths, and reads each directory's rules once.
type Ignorer struct {
	read  func(name string, limit int64) []byte
	rules map[string][]rule // all that are in force, by directory as in rule
}

// NewIgnorer returns an Ignorer for the working tree whose files read returns.
func NewIgnorer(read func(name string, limit int64) []byte) *Ignorer {
	return &Ignorer{read: read, rules: map[string][]rule{}}
}

// Outermost returns the shortest ignored path that name is or lies in, or "".
func (g *Ignorer) Outermost(name string, isDir bool) string {
	var above []rule
	dir := ""
	for part := range strings.SplitSeq(name, "/") {
		rules, known := g.rules[dir]
		if !known {
			if dir == "" {
				above = parseRules("", g.read(".git/info/exclude", maxRuleFile))
			}
			rules = slices.Concat(above, parseRules(dir, g.read(dir+".gitignore", maxRuleFile)))
			rules = rules[:min(len(rules), maxRules)]
			g.rules[dir] = rules
		}
		if matchRules(rules, dir+part, isDir || dir+part != name) {
			return dir + part
		}
		above, dir = rules, dir+part+"/"
	}
	return ""
}

// trackedPaths reads the names in an index with SHA-1 ids, and reports whether it could.
func trackedPaths(index []byte, visit func(name []byte)) bool {
	return gitdata.ReadIndex(index, gitdata.SHA1, func(name []byte, _ gitdata.Entry) { visit(name) })
}
