package changes

import (
	"context"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
	"github.com/sandbox/sandbox/internal/layer/rootfs/ignore"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

const (
	indexFile = ".git/index"
	maxIndex  = 256 << 20
)

// gitRules works out what git makes of a Set's paths.
type gitRules struct {
	*Set
	lower hostTree
}

// findGitDir sets c.gitDir if .git is a file or a symlink that leads to another
// directory of the workspace. Git on the host would use that directory, so it needs the
// same protection as .git.
func (c gitRules) findGitDir() {
	top, err := filepath.EvalSymlinks(c.source.Target)
	top = filepath.ToSlash(top)
	if c.source.Target == "" || err != nil {
		return
	}
	dir := top + "/.git"
	if to, ok := strings.CutPrefix(string(c.lower.readFile(".git", maxPath)), "gitdir: "); ok {
		dir = strings.TrimRight(to, "\r\n")
		if !filepath.IsAbs(dir) {
			dir = top + "/" + dir
		}
	}
	dir, err = filepath.EvalSymlinks(dir)
	if err != nil {
		return
	}
	if dir = filepath.ToSlash(dir); path.Base(path.Dir(dir)) == "worktrees" {
		dir = path.Dir(path.Dir(dir))
	}
	if rest, ok := strings.CutPrefix(dir, top+"/"); ok {
		c.gitDir = rest
	}
}

// ignoreScope is what git's ignore rules say inside one directory.
type ignoreScope struct {
	dir     string
	rules   ignore.Rules
	ignored bool // the directory itself is
	nested  bool // in a repository of its own, such as a submodule
}

func (l ignoreScope) ignores(name string, isDir bool) bool {
	return l.ignored || l.rules.Match(name, isDir)
}

// enter returns the scope of dir, given its parent's. read returns a file as the
// sandbox has it.
func (c gitRules) enter(l ignoreScope, dir string, read func(name string, limit int64) []byte) ignoreScope {
	extend := func(base, file string) {
		l.rules = l.rules.With(base, read(file, ignore.MaxFile))
	}
	l.dir = dir
	if dir == "." {
		extend("", ".git/info/exclude")
		extend("", ".gitignore")
		return l
	}
	l.ignored = l.ignores(dir, true)
	if l.ignored {
		return l
	}
	if c.lower.has(dir + "/.git") {
		l.rules, l.nested = nil, true
	}
	extend(dir+"/", dir+"/.gitignore")
	return l
}

// markIgnored finds the changes that git would not show, by the rules as the
// sandbox left them.
func (c gitRules) markIgnored(ctx context.Context) error {
	stack := []ignoreScope{c.enter(ignoreScope{}, ".", c.present)}
	var enter func(dir string) ignoreScope
	enter = func(dir string) ignoreScope {
		if top := stack[len(stack)-1]; top.dir == dir {
			return top
		}
		l := c.enter(enter(path.Dir(dir)), dir, c.present)
		stack = append(stack, l)
		return l
	}
	marked := map[string]*entry{}
	for i := range c.entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		e := &c.entries[i]
		if e.unread || c.inGit(e.path) {
			continue
		}
		for !pathname.Within(path.Dir(e.path), stack[len(stack)-1].dir) {
			stack = stack[:len(stack)-1]
		}
		l := enter(path.Dir(e.path))
		e.ignored = l.ignores(e.path, e.new.isDir() || !e.new.exists() && e.old.isDir())
		if l.nested && e.old.isBlob() {
			e.ignored = false // it may be tracked there
		}
		if e.ignored && (e.old.isBlob() || e.new.isBlob()) {
			marked[e.path] = e
		}
	}
	c.keepTracked(marked)
	c.keepMoved()
	return nil
}

// keepTracked clears the ignored flag of the files that git tracks, since ignore rules
// do not apply to those. If the index cannot be read, every file that existed before is
// assumed to be tracked.
func (c gitRules) keepTracked(marked map[string]*entry) {
	unmark := func(name []byte) {
		if e := marked[string(name)]; e != nil {
			e.ignored = false
		}
	}
	if _, changed := c.find(indexFile); changed && len(marked) > 0 {
		trackedPaths(c.present(indexFile, maxIndex), unmark)
	}
	maps.DeleteFunc(marked, func(_ string, e *entry) bool { return !e.old.isBlob() })
	if len(marked) == 0 || !c.inRepository() {
		return
	}
	readable := trackedPaths(c.lower.readFile(indexFile, maxIndex), unmark)
	if readable {
		return
	}
	for _, e := range marked {
		e.ignored = false
	}
}

func (c gitRules) inRepository() bool {
	if c.lower.has(".git") {
		return true
	}
	for dir := path.Join(filepath.ToSlash(c.source.Lower), c.source.LowerIn); dir != path.Dir(dir); dir = path.Dir(dir) {
		if _, err := os.Lstat(path.Dir(dir) + "/.git"); err == nil {
			return true
		}
	}
	return false
}

// present returns a regular file as the sandbox has it, or nil.
func (c gitRules) present(name string, limit int64) []byte {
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

// trackedPaths reads the names in an index with SHA-1 ids, and reports whether it could.
func trackedPaths(index []byte, visit func(name []byte)) bool {
	return gitdata.ReadIndex(index, gitdata.SHA1, func(name []byte, _ gitdata.Entry) { visit(name) })
}
