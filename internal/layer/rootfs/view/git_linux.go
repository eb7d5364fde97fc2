package view

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// A hostile repository could otherwise ask for any number of mounts.
const (
	maxSubmodules = 1000
	maxLookUps    = 5 * maxSubmodules // with their git folders and includes
	maxGitNesting = 8
)

// repositories protects those of one grant.
type repositories struct {
	*builder
	grant    *Node
	writable bool
	budget   int
}

// protectGit makes the repository of each writable grant read-only, because the
// host's git runs what it finds there, and takes credentials out of them all.
func (b *builder) protectGit() {
	for _, n := range b.nodes.Sorted() {
		if !n.Shows() || n.Kind == System || n.Optional || !n.Mode.IsDir() {
			continue
		}
		r := repositories{b, n, n.Workspace && (b.Spec.Workspace.WritableGit || n.Kind == Overlay), maxLookUps}
		r.protectRepository(n.Path, maxGitNesting)
	}
}

// protect guards what p leads to, and the links on the way.
func (r *repositories) protect(p string) (found, error) {
	f, err := r.find(p)
	if r.writable {
		return f, err
	}
	for _, l := range f.links {
		r.guard(l.Path, fs.ModeSymlink)
	}
	if err == nil {
		r.guard(f.path, f.info.Mode())
	}
	return f, err
}

// protectRepository reports whether dir has a .git.
func (r *repositories) protectRepository(dir string, depth int) bool {
	info, err := os.Lstat(dir + "/.git")
	if err != nil {
		r.noteLocked(err)
		return false
	}
	gitDir, err := r.protect(dir + "/.git")
	if info.Mode().IsRegular() {
		gitDir, err = r.find(relativeTo(dir, strings.TrimPrefix(r.firstLine(dir+"/.git"), "gitdir: ")))
	}
	if err != nil || !gitDir.info.IsDir() {
		return true
	}
	common := gitDir.path
	if path.Base(path.Dir(common)) == "worktrees" {
		common = path.Dir(path.Dir(common))
	}
	if !r.writable {
		for _, l := range gitDir.links {
			r.guard(l.Path, fs.ModeSymlink)
		}
	}
	if n := r.nodes.grantOver(common); n != nil && n.Shows() {
		if !r.writable {
			r.guard(common, fs.ModeDir)
		}
	} else if !r.grant.Workspace || dir != r.grant.Path || !info.Mode().IsRegular() || !r.grantGitDir(gitDir, common) {
		return true
	}
	r.protectConfig(common+"/config", dir, maxGitNesting)
	r.protectConfig(gitDir.path+"/config.worktree", dir, maxGitNesting)
	if depth == maxGitNesting {
		r.scrubModules(common+"/modules", 4*maxGitNesting)
	}
	if depth > 0 {
		r.protectSubmodules(dir, depth-1)
	}
	return true
}

// protectConfig scrubs a configuration, and guards the hooks and the further
// files that it names.
func (r *repositories) protectConfig(name, worktree string, depth int) {
	for e := range entries(r.scrub(name)) {
		hooks := e.section == "core" && e.key == "hookspath"
		include := (e.section == "include" || e.section == "includeif") && e.key == "path"
		if !hooks && !include || depth == 0 || !r.spend() {
			continue
		}
		if rest, ok := pathname.CutHome(e.value); ok && rest != "" {
			e.value = r.CallerHome() + rest
		}
		if hooks {
			_, _ = r.protect(relativeTo(worktree, e.value))
		} else if f, err := r.protect(relativeTo(path.Dir(name), e.value)); err == nil && r.inHostile(f.path) {
			r.protectConfig(f.path, worktree, depth-1)
		}
	}
}

// protectSubmodules matters because the host's git status also runs in each.
func (r *repositories) protectSubmodules(dir string, depth int) {
	// If it could be edited, the next sandbox would not know of them.
	list, err := r.protect(dir + "/.gitmodules")
	if err != nil {
		return
	}
	for e := range entries(r.read(list.path)) {
		if e.section != "submodule" || e.key != "path" || !filepath.IsLocal(e.value) || !r.spend() {
			continue
		}
		f, err := r.find(dir + "/" + e.value)
		if err != nil || len(f.links) > 0 || f.path == dir || !f.info.IsDir() {
			continue
		}
		// One that is not checked out would take any .git that is put there.
		if !r.protectRepository(f.path, depth) && len(r.names(f.path, 1)) == 0 {
			_, _ = r.protect(f.path)
		}
	}
}

// scrubModules finds the git folders of submodules, checked out or not.
func (r *repositories) scrubModules(dir string, depth int) {
	names := r.names(dir, maxSubmodules)
	if slices.Contains(names, "HEAD") {
		r.scrub(dir + "/config")
		names = []string{"modules"}
	}
	for _, name := range names {
		if depth > 0 && r.spend() {
			r.scrubModules(dir+"/"+name, depth-1)
		}
	}
}

func (r *repositories) spend() bool {
	r.budget--
	return r.budget >= 0
}

// names lists up to n entries of a folder whose path is free of links.
func (b *builder) names(dir string, n int) []string {
	f, err := openExact(dir, unix.O_DIRECTORY)
	if err != nil {
		b.noteLocked(err)
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(n)
	return names
}

// grantGitDir shows the git folder of a linked worktree or a submodule. The
// workspace's .git file may be planted, so the folder must point back, from
// where no command can write.
func (r *repositories) grantGitDir(gitDir found, common string) bool {
	if r.inHostile(gitDir.path) || r.hidden.Cover(gitDir.path) != nil || !namedLikeGitDir(common) {
		return false
	}
	var back string
	if common != gitDir.path {
		back = path.Dir(relativeTo(gitDir.path, r.firstLine(gitDir.path+"/gitdir")))
	} else {
		for e := range entries(r.read(gitDir.path + "/config")) {
			if e.section == "core" && e.key == "worktree" {
				back = relativeTo(gitDir.path, e.value)
			}
		}
	}
	if f, err := resolve(back); err != nil || f.path != r.grant.Path || r.planted(f.links) != nil {
		return false
	}
	f, err := resolve(common)
	if err != nil {
		return false
	}
	n := f.node(Bind)
	if n.Writable = r.writable; r.grant.Kind == Overlay {
		n.Kind = Overlay
	}
	r.nodes[n.Path] = n
	if r.planted(gitDir.links) == nil {
		r.links = append(r.links, gitDir.links...)
	}
	return true
}

// namedLikeGitDir goes by names because any content, a pointer back included,
// can be forged by the sandbox whose workspace that folder is.
func namedLikeGitDir(dir string) bool {
	parts := strings.Split(dir, "/")
	for i, name := range parts {
		if strings.HasSuffix(name, ".git") || name == ".bare" {
			rest := parts[i+1:]
			if len(rest) > 2 && rest[0] == "worktrees" {
				rest = rest[2:]
			}
			if len(rest) == 0 || len(rest) > 1 && rest[0] == "modules" {
				return true
			}
		}
	}
	return false
}

func (b *builder) firstLine(p string) string {
	line, _, _ := strings.Cut(string(b.read(p)), "\n")
	return strings.TrimRight(line, "\r")
}

func relativeTo(dir, p string) string {
	if path.IsAbs(p) {
		return p
	}
	return dir + "/" + p
}
