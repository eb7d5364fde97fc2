package view

import (
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Without these limits, a hostile repository could demand any number of mounts.
const (
	maxSubmodules = 1000
	maxLookUps    = 5 * maxSubmodules // with their git directories and includes
	maxGitNesting = 8
)

// gitProtector protects the git repositories of one grant.
type gitProtector struct {
	*builder
	grant    *Node
	writable bool // commands may write to the repository, so nothing is guarded
	budget   int  // look-ups left
}

// protectGit makes the git directory of each writable grant read-only, because git on
// the host later runs the hooks and commands configured there. It also removes
// credentials from the git configuration of every grant.
func (b *builder) protectGit() {
	for _, n := range b.nodes.Sorted() {
		if !n.Shows() || n.Kind == System || n.Optional || !n.Mode.IsDir() {
			continue
		}
		r := gitProtector{b, n, n.Workspace && (b.Spec.Workspace.WritableGit || n.Kind == Overlay), maxLookUps}
		r.protectRepository(n.Path, maxGitNesting)
	}
}

// protect guards the file that p leads to, and the symlinks on the way.
func (r *gitProtector) protect(p string) (found, error) {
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

// protectRepository protects the repository in dir and, to the given depth, its
// submodules. It reports whether dir has a .git.
func (r *gitProtector) protectRepository(dir string, depth int) bool {
	info, err := r.lstat(dir + "/.git")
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
	} else {
		// The git directory is outside every grant. Only a .git file at the top of the
		// workspace may bring it in.
		if !r.grant.Workspace || dir != r.grant.Path || !info.Mode().IsRegular() {
			return true
		}
		granted := r.grantGitDir(gitDir, common)
		if !granted {
			return true
		}
	}
	r.gitDirs = append(r.gitDirs, common)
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

// protectConfig removes credentials from a git configuration file, and guards the hooks
// directory and the included files that it names.
func (r *gitProtector) protectConfig(name, worktree string, depth int) {
	for e := range gitdata.Settings(r.scrub(name)) {
		hooks := e.Section == "core" && e.Key == "hookspath"
		include := (e.Section == "include" || e.Section == "includeif") && e.Key == "path"
		if !hooks && !include || depth == 0 {
			continue
		}
		if !r.spend() {
			return
		}
		if rest, ok := pathname.CutHome(e.Value); ok && rest != "" {
			e.Value = r.CallerHome() + rest
		}
		if hooks {
			_, _ = r.protect(relativeTo(worktree, e.Value))
		} else if f, err := r.protect(relativeTo(path.Dir(name), e.Value)); err == nil && r.inHostile(f.path) {
			r.protectConfig(f.path, worktree, depth-1)
		}
	}
}

// protectSubmodules protects the submodules of dir, because git status on the host runs
// git in each of them too.
func (r *gitProtector) protectSubmodules(dir string, depth int) {
	// A command that could edit .gitmodules could hide a submodule from the next
	// sandbox, which would then leave it unprotected.
	list, err := r.protect(dir + "/.gitmodules")
	if err != nil {
		return
	}
	for e := range gitdata.Settings(r.read(list.path)) {
		if e.Section != "submodule" || e.Key != "path" || !filepath.IsLocal(e.Value) {
			continue
		}
		if !r.spend() {
			return
		}
		f, err := r.find(dir + "/" + e.Value)
		if err != nil || len(f.links) > 0 || f.path == dir || !f.info.IsDir() {
			continue
		}
		// A submodule that is not checked out is an empty directory. It is guarded too,
		// because git would use any .git that a command created in it.
		checkedOut := r.protectRepository(f.path, depth)
		if !checkedOut && len(r.names(f.path, 1)) == 0 {
			_, _ = r.protect(f.path)
		}
	}
}

// scrubModules removes credentials from the configuration of each submodule beneath a
// .git/modules directory, whether or not the submodule is checked out.
func (r *gitProtector) scrubModules(dir string, depth int) {
	names := r.names(dir, maxSubmodules)
	if slices.Contains(names, "HEAD") {
		r.scrub(dir + "/config")
		names = []string{"modules"}
	}
	for _, name := range names {
		if depth <= 0 {
			return
		}
		if !r.spend() {
			return
		}
		r.scrubModules(dir+"/"+name, depth-1)
	}
}

// spend counts one look-up, and reports whether it is within the budget.
func (r *gitProtector) spend() bool {
	r.budget--
	return r.budget >= 0
}

// names lists up to n entries of a directory whose path contains no symlink.
func (b *builder) names(dir string, n int) []string {
	f, err := b.openExact(dir, unix.O_DIRECTORY)
	if err != nil {
		b.noteLocked(err)
		return nil
	}
	defer f.Close()
	names, err := f.Readdirnames(n)
	b.noteLocked(err)
	return names
}

// grantGitDir makes the git directory of a linked worktree or a submodule visible, and
// reports whether it did. A command may have written the workspace's .git file to point
// at any repository. The git directory therefore has to point back at the workspace, and
// has to lie where no command can write.
func (r *gitProtector) grantGitDir(gitDir found, common string) bool {
	if r.inHostile(gitDir.path) || r.hidden.Cover(gitDir.path) != nil || !namedLikeGitDir(common) {
		return false
	}
	var back string
	if common != gitDir.path {
		back = path.Dir(relativeTo(gitDir.path, r.firstLine(gitDir.path+"/gitdir")))
	} else {
		for e := range gitdata.Settings(r.read(gitDir.path + "/config")) {
			if e.Section == "core" && e.Key == "worktree" {
				back = relativeTo(gitDir.path, e.Value)
			}
		}
	}
	if f, err := r.resolve(back); err != nil || f.path != r.grant.Path || r.planted(f.links) != nil {
		return false
	}
	f, err := r.resolve(common)
	if err != nil {
		return false
	}
	n := f.node(Bind)
	n.Writable = r.writable
	if r.grant.Kind == Overlay {
		n.Kind = Overlay
	}
	r.nodes[n.Path], r.linkedGitDir = n, n.Path
	if r.planted(gitDir.links) == nil {
		r.links = append(r.links, gitDir.links...)
	}
	return true
}

// namedLikeGitDir reports whether dir has a path that git gives its directories.
// Checking the content is not enough: if dir was another sandbox's workspace, a command
// there could have forged all of it, including the pointer back.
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
