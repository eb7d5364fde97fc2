package view

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// A hostile .gitmodules could otherwise ask for any number of mounts.
const (
	maxSubmodules = 1000
	maxGitNesting = 8
)

// protectGit makes the repository of each writable grant read-only, because the
// host's git runs what it finds there, and takes credentials out of them all.
func (b *builder) protectGit() {
	for _, n := range b.nodes.Sorted() {
		if !n.Shows() || n.Kind == System || n.Optional || !n.Mode.IsDir() {
			continue
		}
		budget := maxSubmodules
		writable := n.Workspace && (b.Spec.Workspace.WritableGit || n.Kind == Overlay)
		b.protectRepository(n, n.Path, writable, maxGitNesting, &budget)
	}
}

func (b *builder) protectRepository(grant *Node, dir string, writable bool, depth int, budget *int) {
	dotGit := dir + "/.git"
	info, err := os.Lstat(dotGit)
	if err != nil {
		return
	}
	protect := func(p string, mode fs.FileMode) {
		if !writable {
			b.guard(p, mode)
		}
	}
	protect(dotGit, info.Mode())

	pointer := dotGit
	if info.Mode().IsRegular() {
		pointer = relativeTo(dir, strings.TrimPrefix(firstLine(dotGit), "gitdir: "))
	}
	gitDir, err := resolve(pointer)
	if err != nil || !gitDir.info.IsDir() {
		return
	}
	for _, l := range gitDir.links {
		protect(l.Path, fs.ModeSymlink)
	}
	common := gitDir.path
	if path.Base(path.Dir(common)) == "worktrees" {
		common = path.Dir(path.Dir(common))
	}
	if n := b.nodes.Cover(common); n != nil && (n.Shows() || n.Kind == Guard) {
		protect(common, fs.ModeDir)
	} else if !grant.Workspace || dir != grant.Path || !info.Mode().IsRegular() || !b.grantGitDir(grant, gitDir, common, writable) {
		return
	}
	b.scrub(common + "/config")
	b.scrub(gitDir.path + "/config.worktree")

	// The host's git status also runs in each submodule.
	for e := range entries(readSmall(dir + "/.gitmodules")) {
		if e.section != "submodule" || e.key != "path" || !filepath.IsLocal(e.value) || depth == 0 || *budget == 0 {
			continue
		}
		*budget--
		if f, err := resolve(dir + "/" + e.value); err == nil && len(f.links) == 0 && f.path != dir {
			b.protectRepository(grant, f.path, writable, depth-1, budget)
		}
	}
}

// grantGitDir shows the git folder of a linked worktree or a submodule. The
// workspace's .git file may be planted, so the folder must point back, from
// where no command can write.
func (b *builder) grantGitDir(workspace *Node, gitDir found, common string, writable bool) bool {
	if b.inHostile(gitDir.path) || b.hidden.Cover(gitDir.path) != nil {
		return false
	}
	var back string
	if common != gitDir.path {
		back = path.Dir(relativeTo(gitDir.path, firstLine(gitDir.path+"/gitdir")))
	} else {
		for e := range entries(readSmall(gitDir.path + "/config")) {
			if e.section == "core" && e.key == "worktree" {
				back = relativeTo(gitDir.path, e.value)
			}
		}
	}
	if f, err := resolve(back); err != nil || f.path != workspace.Path || b.planted(f.links) != nil {
		return false
	}
	f, err := resolve(common)
	if err != nil || f.path == "/" {
		return false
	}
	n := f.node(Bind)
	if n.Writable = writable; workspace.Kind == Overlay {
		n.Kind = Overlay
	}
	b.nodes[n.Path] = n
	if b.planted(gitDir.links) == nil {
		b.links = append(b.links, gitDir.links...)
	}
	return true
}

func firstLine(p string) string {
	line, _, _ := strings.Cut(string(readSmall(p)), "\n")
	return strings.TrimRight(line, "\r")
}

func relativeTo(dir, p string) string {
	if path.IsAbs(p) {
		return p
	}
	return dir + "/" + p
}
