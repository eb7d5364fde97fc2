package search

import (
	"context"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/ignore"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// maxPath ends a descent where a path would be of no use to the other tools.
const maxPath = 4096

// walker visits the chosen files in order of path. Its directories' paths end in a slash.
type walker struct {
	tree     Tree
	root     string
	names    *names
	useRules bool
	links    bool // visit symlinks as well as regular files
	visit    func(name string) error

	ignored, unreadable int
}

// item is a file to visit, or a directory to enter.
type item struct {
	path  string
	isDir bool
	rules ignore.Rules // of the directory above
}

func (w *walker) walk(ctx context.Context, workdir string) error {
	top := item{path: w.root, isDir: true}
	if w.useRules {
		var err error
		if top.rules, err = w.rulesAbove(ctx, workdir); err != nil {
			return err
		}
	}
	return w.descend(ctx, []item{top})
}

// descend lists the next batch of directories, puts their entries in their places, and descends
// into the result. That keeps the order, and the batches are full however the tree branches.
func (w *walker) descend(ctx context.Context, items []item) error {
	for len(items) > 0 {
		if !items[0].isDir {
			if err := w.visit(items[0].path); err != nil {
				return err
			}
			items = items[1:]
			continue
		}
		var dirs []item
		end := 0
		for ; end < len(items) && len(dirs) < Batch; end++ {
			if items[end].isDir {
				dirs = append(dirs, items[end])
			}
		}
		entries, err := w.list(ctx, dirs)
		if err != nil {
			return err
		}
		size := end
		for _, list := range entries {
			size += len(list)
		}
		below := make([]item, 0, size)
		for _, it := range items[:end] {
			if !it.isDir {
				below = append(below, it)
				continue
			}
			if below, err = w.choose(ctx, below, dirs[0], entries[0]); err != nil {
				return err
			}
			entries[0] = nil
			dirs, entries = dirs[1:], entries[1:]
		}
		if err := w.descend(ctx, below); err != nil {
			return err
		}
		items = items[end:]
	}
	return nil
}

// list returns the entries of dirs, and adds each one's own ignore files to its rules.
func (w *walker) list(ctx context.Context, dirs []item) ([][]Entry, error) {
	paths := make([]string, len(dirs))
	for i, dir := range dirs {
		paths[i] = dir.path
	}
	entries, err := w.tree.List(ctx, paths)
	if err != nil || !w.useRules {
		return entries, err
	}
	var files []string
	var owners []*item
	for i := range dirs {
		own, isTop, err := w.ruleFiles(ctx, dirs[i].path, entries[i])
		if err != nil {
			return nil, err
		}
		if isTop {
			dirs[i].rules = nil // as for git, a repository is not under the rules of one around it
		}
		files, owners = append(files, own...), append(owners, slices.Repeat([]*item{&dirs[i]}, len(own))...)
	}
	return entries, w.read(ctx, files, func(i int, data []byte) { owners[i].rules = owners[i].rules.With(owners[i].path, data) })
}

// choose appends the entries of dir that the search takes, in order.
func (w *walker) choose(ctx context.Context, items []item, dir item, entries []Entry) ([]item, error) {
	if entries == nil {
		w.unreadable++
	}
	start := len(items)
	for i, e := range entries {
		if i%256 == 0 && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		name, isDir := dir.path+e.Name, e.Type.IsDir()
		switch {
		case e.Name == ".git":
		case isDir && !w.names.enters(name[len(w.root):], e.Name):
		case !isDir && !e.Type.IsRegular() && (!w.links || e.Type != fs.ModeSymlink):
		case !isDir && !w.names.chooses(name[len(w.root):], e.Name):
		case dir.rules.Match(name, isDir):
			w.ignored++
		case len(name) >= maxPath-1:
			w.unreadable++
		case isDir:
			items = append(items, item{name + "/", true, dir.rules})
		default:
			items = append(items, item{path: name})
		}
	}
	// With the slash after a directory, this is the order of whole paths, which git's is too.
	slices.SortFunc(items[start:], func(a, b item) int { return strings.Compare(a.path[len(dir.path):], b.path[len(dir.path):]) })
	return items, nil
}

// ruleFiles returns the files of rules for a directory, the weakest first, and whether it is the
// top of a repository.
func (w *walker) ruleFiles(ctx context.Context, dir string, entries []Entry) (files []string, isTop bool, err error) {
	var found [3]string
	for _, e := range entries {
		switch {
		case e.Name == ".git" && e.Type.IsDir():
			found[0], isTop = dir+".git/info/exclude", true
		case e.Name == ".git":
			isTop = true
			if found[0], err = w.linkedExclude(ctx, dir); err != nil {
				return nil, false, err
			}
		case e.Name == ".gitignore":
			found[1] = dir + e.Name
		case e.Name == ".ignore":
			found[2] = dir + e.Name
		}
	}
	for _, name := range found {
		if name != "" {
			files = append(files, name)
		}
	}
	return files, isTop, nil
}

// linkedExclude finds info/exclude for a submodule or a linked worktree, whose .git is a file.
func (w *walker) linkedExclude(ctx context.Context, dir string) (string, error) {
	for _, pointer := range [][2]string{{".git", "gitdir:"}, {"commondir", ""}} {
		err := w.read(ctx, []string{path.Join(dir, pointer[0])}, func(_ int, data []byte) {
			to, ok := strings.CutPrefix(string(data), pointer[1])
			if to = strings.TrimSpace(to); !ok || len(to) > maxPath || strings.Contains(to, "\x00") {
				return
			}
			if path.IsAbs(to) {
				dir = "/"
			}
			dir = path.Join(dir, to)
		})
		if err != nil {
			return "", err
		}
	}
	return path.Join(dir, "info/exclude"), nil
}

// read calls use, in order, with the start of each file that can be read.
func (w *walker) read(ctx context.Context, names []string, use func(i int, data []byte)) error {
	for start := 0; start < len(names); start += Batch {
		files, err := w.tree.Open(ctx, names[start:min(start+Batch, len(names))])
		if err != nil {
			return err
		}
		for i, f := range files {
			if f != nil {
				data := make([]byte, min(f.Size(), ignore.MaxFile))
				n, _ := f.ReadAt(data, 0)
				_ = f.Close()
				use(start+i, data[:n])
			}
		}
	}
	return nil
}

// rulesAbove returns the rules of the directories above the root, up to the top of its repository
// or else to workdir. A root that they ignore was asked for all the same, so it gets none of them.
func (w *walker) rulesAbove(ctx context.Context, workdir string) (rules ignore.Rules, err error) {
	var above []item // the nearest first
	var entries [][]Entry
	outermost := -1
	for dir := w.root; dir != ""; dir = parent(dir) {
		listed, err := w.tree.List(ctx, []string{dir})
		if err != nil {
			return nil, err
		}
		above, entries = append(above, item{path: dir}), append(entries, listed[0])
		isTop := slices.ContainsFunc(listed[0], func(e Entry) bool { return e.Name == ".git" })
		if isTop || pathname.Within(path.Clean(dir), workdir) {
			outermost = len(above) - 1
		}
		if isTop {
			break
		}
	}
	for i := outermost; i > 0; i-- {
		files, _, err := w.ruleFiles(ctx, above[i].path, entries[i])
		if err == nil {
			err = w.read(ctx, files, func(_ int, data []byte) { rules = rules.With(above[i].path, data) })
		}
		if err != nil {
			return nil, err
		}
		if rules.Match(strings.TrimSuffix(above[i-1].path, "/"), true) {
			rules = nil
		}
	}
	return rules, nil
}
