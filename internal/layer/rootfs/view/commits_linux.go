package view

import (
	"cmp"
	"fmt"
	"io/fs"

	"github.com/sandbox/sandbox/internal/layer/rootfs/commits"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Repository is the git directory of the workspace.
type Repository struct {
	// GitDir and Common are host paths, as commits.Locate returns them.
	GitDir, Common string
	// Path is where commands see Common.
	Path string
	// Overlaid says that Common has an overlay of its own.
	Overlaid bool
	// Refuses says that git cannot write there, and that rootfs.Commits would let it.
	Refuses bool
}

// allowCommits finds the workspace's repository. Under rootfs.Commits it gives the git
// directory an overlay, unless the workspace's own overlay covers it. Call it after
// protectGit.
func (b *builder) allowCommits(v *View) error {
	w := b.workspace
	if w == nil || !w.Writable || !w.Mode.IsDir() || b.Spec.Disabled {
		return nil
	}
	repository, err := b.findCommittable()
	if !b.Spec.Workspace.Commits {
		if n := b.nodes.Cover(repository.Common); err == nil && n != nil && !n.Writable {
			repository.Refuses, v.Repository = true, repository
		}
		return nil
	}
	if err == nil {
		_, err = commits.Open(repository.GitDir, repository.Common)
	}
	if err != nil {
		return err
	}
	v.Repository = repository
	if b.copies() || w.Kind == Overlay && pathname.Within(repository.Common, w.Path) {
		return nil
	}
	f, err := b.resolve(repository.Common)
	if err != nil {
		return err
	}
	n := f.node(Overlay)
	n.Writable, b.nodes[n.Path], repository.Overlaid = true, n, true
	// What git wrote for a submodule would be lost when the command ends.
	if info, err := b.lstat(n.Path + "/modules"); err == nil && w.Kind != Overlay && !b.masked(n.Path+"/modules") {
		b.nodes[n.Path+"/modules"] = &Node{Path: n.Path + "/modules", Kind: Guard, Mode: info.Mode(), Implied: true}
	}
	return nil
}

// findCommittable returns the workspace's repository. With it comes a conflict, if
// rootfs.Commits cannot work there.
func (b *builder) findCommittable() (*Repository, error) {
	w := b.workspace
	gitDir, common, err := b.locateGit(w.Path)
	r := &Repository{GitDir: gitDir, Common: common, Path: common}
	conflict := func(format string, args ...any) error {
		return spec.Conflict(spec.WorkspaceCommits.String() + " " + fmt.Sprintf(format, args...))
	}
	if f, errStat := b.resolve(common); cmp.Or(err, errStat) != nil || !f.info.IsDir() {
		return r, conflict("needs a git repository at the top of the workspace, %s", w.Path)
	}
	rest, inside := pathname.Cut(common, w.Path)
	if inside {
		r.Path = cmp.Or(b.workspaceAt(), w.Path) + rest
	}
	private := b.ForGuest || b.copies()
	switch n := b.nodes[common]; {
	case !inside && b.ForGuest:
		return r, conflict("cannot reach %s from a microVM; use a clone, and not a linked worktree or a submodule", common)
	case !b.Mounts && !private:
		return r, conflict("needs namespaces, or %s", spec.WorkspaceCopy)
	case !b.Spec.On(spec.Overlay) && !private:
		return r, conflict("needs the overlay layer")
	case n != nil && b.isGranted(n) || !b.visible(common) && inside:
		return r, conflict("cannot be used with a grant or a mask of %s", common)
	case !inside && common != b.linkedGitDir:
		return r, conflict("cannot use %s, which lies outside the workspace: it must point back to the workspace, "+
			"be named like a git directory, and lie in no other grant", common)
	}
	return r, nil
}

func (b *builder) isGranted(n *Node) bool {
	for _, granted := range b.granted {
		if granted == n {
			return true
		}
	}
	return false
}

// guardInstead returns what stays at the host path of a git directory whose overlay moves
// with the workspace.
func guardInstead(n *Node) *Node {
	return &Node{Path: n.Path, Kind: Guard, Mode: fs.ModeDir, Implied: true}
}
