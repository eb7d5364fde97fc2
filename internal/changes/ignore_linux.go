package changes

import (
	"context"
	"io"
	"path"
	"slices"
)

const maxIndex = 256 << 20

// markIgnored finds the changes that git would not show, by the rules as the
// sandbox left them.
func (c *collector) markIgnored(ctx context.Context) error {
	type level struct {
		dir     string
		rules   []rule
		ignored bool
	}
	extend := func(rules []rule, dir, file string) []rule {
		more := parseRules(dir, c.present(file, maxRuleFile))
		return append(slices.Clip(rules), more[:min(len(more), maxRules-len(rules))]...)
	}
	stack := []level{{dir: ".", rules: extend(extend(nil, "", ".git/info/exclude"), "", ".gitignore")}}
	var enter func(dir string) level
	enter = func(dir string) level {
		if top := stack[len(stack)-1]; top.dir == dir {
			return top
		}
		l := enter(path.Dir(dir))
		if l.dir, l.ignored = dir, l.ignored || matchRules(l.rules, dir, true); !l.ignored {
			l.rules = extend(l.rules, dir+"/", dir+"/.gitignore")
		}
		stack = append(stack, l)
		return l
	}
	existed := map[string]*entry{}
	for i := range c.entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		e := &c.entries[i]
		if inGit(e.path) {
			continue
		}
		for !within(path.Dir(e.path), stack[len(stack)-1].dir) {
			stack = stack[:len(stack)-1]
		}
		l := enter(path.Dir(e.path))
		e.ignored = l.ignored || matchRules(l.rules, e.path, e.new.isDir() || !e.new.exists() && e.old.isDir())
		if e.ignored && e.old.isBlob() {
			existed[e.path] = e
		}
	}
	c.keepTracked(existed)
	return nil
}

// keepTracked takes the mark off files that git tracks, since no rule applies
// to those. In a repository whose index cannot be read, any may be tracked.
func (c *collector) keepTracked(existed map[string]*entry) {
	if len(existed) == 0 {
		return
	}
	if _, err := c.lower.stat(".git"); err != nil {
		return
	}
	understood := trackedPaths(c.lower.readFile(".git/index", maxIndex), func(name []byte) {
		if e := existed[string(name)]; e != nil {
			e.ignored = false
		}
	})
	if !understood {
		for _, e := range existed {
			e.ignored = false
		}
	}
}

// present returns a regular file as the sandbox has it, or nil.
func (c *collector) present(name string, limit int64) []byte {
	i, changed := c.find(name)
	if !changed {
		return c.lower.readFile(name, limit)
	}
	if v := c.entries[i].new; v.isBlob() && !v.isLink() && v.size <= limit {
		data, _ := io.ReadAll(c.content.open(v))
		return data
	}
	return nil
}
