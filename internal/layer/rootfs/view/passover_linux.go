package view

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/layer/rootfs/ignore"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// gitSettings is the directory inside the sandbox that holds the git settings generated
// for the view.
const gitSettings = "/.sandbox/git"

// maskFilter is a git filter that reads a masked file's content from the index, so that
// git sees the file as unchanged. See "filter" in gitattributes(5).
const maskFilter = `[filter "sandbox-mask"]
	clean = git cat-file blob :0:%f
	smudge = cat
	required = true
`

// hideMaskFromGit makes git in the sandbox treat the tracked files beneath a mask as
// unchanged, and reports whether that is certain to work. It does not use git's
// skip-worktree flag, because that is stored in the index and would outlast the sandbox.
func (r *repository) hideMaskFromGit(mask *Node, first gitdata.Entry) bool {
	if mask.Mode.IsDir() {
		// Git records a missing file as deleted, but skips one that it lacks permission
		// to look up. So the mask gets no search permission. That does not stop an
		// image's root user, who may look up anything.
		mask.Perm = 0o444
		return r.Image == ""
	}
	if first.Pending || !first.IsFile() || r.hasOwnFilter(mask) || strings.Contains(r.gitDir, "\n") {
		return false
	}
	mask.Perm = 0o444 | executable(first)
	if mask.Kind == File {
		mask.Mode = mask.Perm
	}
	r.filtered[r.gitDir] = append(r.filtered[r.gitDir], r.nameOf(mask))
	return true
}

// hasOwnFilter reports whether the repository's attributes may give a file a filter, as
// Git LFS and git-crypt do. Such a filter would override maskFilter, and the blob that
// git stores for the file is not the file's content.
func (r *repository) hasOwnFilter(mask *Node) bool {
	return ignore.Covers(r.nameOf(mask), func(dir string) []byte {
		if _, known := r.filters[dir]; !known {
			r.filters[dir] = r.filterPatterns(dir)
		}
		if !r.ruleWork.Spend(int64(len(r.filters[dir]))) {
			return []byte("*")
		}
		return r.filters[dir]
	})
}

// filterPatterns returns, one to a line, the patterns among a directory's
// attributes that mention a filter.
func (r *repository) filterPatterns(dir string) (patterns []byte) {
	text := r.text(r.top + "/" + dir + ".gitattributes")
	if dir == "" {
		text = slices.Concat(text, []byte("\n"), r.text(r.common+"/info/attributes"))
	}
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 1 && strings.Contains(line, "filter") {
			patterns = append(patterns, words[0]+"\n"...)
		}
	}
	return patterns
}

// addGitSettings generates the settings that apply maskFilter to each repository's
// masked files. Git selects them with includeIf, by the git directory's path inside the
// sandbox.
func (b *builder) addGitSettings(v *View) {
	if len(b.filtered) == 0 {
		return
	}
	add := func(name, content string) string {
		name = path.Join(gitSettings, name)
		b.nodes[name] = &Node{Path: name, Kind: File, Mode: 0o644, Content: []byte(content)}
		return name
	}
	config, count := maskFilter, 0
	for gitDir, names := range b.filtered {
		var attributes strings.Builder
		for _, name := range names {
			fmt.Fprintf(&attributes, "%s filter=sandbox-mask -text -ident\n", quote(gitPattern(name)))
		}
		count++
		list := add(fmt.Sprint(count, ".attributes"), b.globalAttributes()+attributes.String())
		own := add(fmt.Sprint(count, ".config"), "[core]\n\tattributesFile = "+list+"\n")
		if at := b.workspaceAt(); at != "" && pathname.Within(gitDir, b.workspace.Path) {
			gitDir = at + gitDir[len(b.workspace.Path):]
		}
		config += fmt.Sprintf("[includeIf %s]\n\tpath = %s\n", quote("gitdir:"+glob.Escape(gitDir)), own)
	}
	v.Env = []string{"GIT_CONFIG_PARAMETERS='include.path=" + add("config", config) + "'"}
}
