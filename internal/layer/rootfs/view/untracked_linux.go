package view

import (
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/layer/rootfs/ignore"
)

// exclude makes git in the sandbox ignore the masks on untracked files, by adding their
// names to a read-only copy of .git/info/exclude.
func (r *repository) exclude(masks []*Node, found *gitFindings) {
	list := r.common + "/info/exclude"
	texts := map[string][]byte{}
	rules, err := r.readFile(list, maxSmallFile)
	if earlier := r.hidden[list]; earlier != nil && earlier.Kind == File { // by another worktree
		rules, err = earlier.Content, nil
	}
	f, _ := r.resolve(list)
	replaceable := err == nil && len(f.links) == 0 && r.nodes[list] == nil && !r.unmasked[list]
	ignored := func(mask *Node, rules []byte) bool {
		return ignore.Covers(r.nameOf(mask), func(dir string) []byte {
			if _, known := texts[dir]; !known {
				texts[dir] = r.text(r.top + "/" + dir + ".gitignore")
			}
			if !r.ruleWork.Spend(int64(len(rules) + len(texts[dir]))) {
				return []byte("!*") // over budget: treat as not ignored, which gives a warning
			}
			if dir == "" {
				return slices.Concat(rules, []byte("\n"), texts[dir])
			}
			return texts[dir]
		})
	}
	var added []byte
	for _, mask := range masks {
		if mask.Mode.IsDir() || ignored(mask, rules) { // git adds no empty directory
			continue
		}
		rule := []byte("\n" + gitPattern(r.nameOf(mask)))
		// A "!" rule in a .gitignore outranks the list.
		if replaceable && ignored(mask, rule) {
			added = append(added, rule...)
		} else {
			found.mayAdd = append(found.mayAdd, mask.Path)
		}
	}
	if added != nil {
		r.replace(list, slices.Concat(rules, added, []byte("\n")))
	}
}

// gitPattern returns the gitignore pattern for one path, relative to the top of a
// working tree. A pattern has to fit on one line, and git drops a trailing space unless
// it is escaped.
func gitPattern(name string) string {
	return "/" + strings.NewReplacer(" ", `\ `, "\n", "?", "\r", "?").Replace(glob.Escape(name))
}
