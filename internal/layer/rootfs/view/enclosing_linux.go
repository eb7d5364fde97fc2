package view

import (
	"path"
	"slices"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// repositoryAbove returns the top of the working tree that dir is a subdirectory of, or "".
func (p *Policy) repositoryAbove(dir string) string {
	for top := dir; top != "/"; top = path.Dir(top) {
		if !p.exists(top + "/.git") {
			continue
		}
		if top == dir {
			break
		}
		return top
	}
	return ""
}

// visibleRepositoryAbove is repositoryAbove for the workspace, if commands can see that
// repository. It reads nothing from the host unless the policy has other grants.
func (b *builder) visibleRepositoryAbove() string {
	if b.workspace == nil || len(b.granted) < 2 {
		return ""
	}
	if top := b.repositoryAbove(b.workspace.Path); top != "" && b.visible(top+"/.git") {
		return top
	}
	return ""
}

// letGitLookUp lets git find a granted repository above the workspace. Git stops at a mount of
// another file system, which a copy-on-write workspace is.
func (b *builder) letGitLookUp(v *View) {
	if b.Mounts && b.visibleRepositoryAbove() != "" {
		v.SettingsEnv = append(v.SettingsEnv, "GIT_DISCOVERY_ACROSS_FILESYSTEM=1")
	}
}

// Enclosing is a repository that the workspace is a subdirectory of, and that commands cannot see.
type Enclosing struct {
	Top string
	// Missing lists the paths to grant for git to find it. It is empty if no grant would do,
	// because commands see the workspace at another path.
	Missing []string
}

// Enclosing looks at the host as it is now. It returns nil if there is no such repository, or if
// that is the caller's whole home, which no advice should lay open.
func (p *Policy) Enclosing(v *View) *Enclosing {
	w := v.Workspace
	if w == nil || w.FromImage || p.Spec.Disabled || p.Spec.Guest {
		return nil
	}
	top := p.repositoryAbove(w.Source)
	if top == "" || slices.ContainsFunc(p.homes, func(home string) bool { return pathname.Within(home, top) }) {
		return nil
	}
	_, common, err := p.locateGit(top)
	if err != nil || !p.exists(common+"/HEAD") || v.hidden.Cover(common) != nil {
		return nil
	}
	e := &Enclosing{Top: top}
	if w.Path != w.Source || !p.Mounts && p.Spec.CopyOnWrite() {
		return e
	}
	if !v.shows(top + "/.git") {
		e.Missing = append(e.Missing, top)
	}
	if !pathname.Within(common, top) && !v.shows(common) && namedLikeGitDir(common) { // as for a linked worktree
		e.Missing = append(e.Missing, common)
	}
	if e.Missing == nil {
		return nil
	}
	return e
}
