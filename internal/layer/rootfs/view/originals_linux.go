package view

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/settings"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// serveOriginals makes the paths work in those settings files that tools read as they are, such as
// a granted ~/.gitconfig. Git passes over missing hooks, lists and includes without a word, so each
// gets a symlink to its copy, or else a warning.
func (b *builder) serveOriginals() {
	home := b.Home
	if given, _ := spec.Getenv(b.Spec.Env, "HOME"); path.Clean(given) == b.CallerHome() {
		home = b.CallerHome()
	}
	opened := b.openedOriginals(home)
	if len(opened) == 0 {
		return
	}
	var missing []settings.Reference
	for _, r := range b.settings.References { // an include comes before the paths in it
		from, asItIs := opened[r.From]
		if !asItIs || b.rewritten[r.From] {
			continue
		}
		if r.Unmet {
			b.warnOf([]string{fmt.Sprintf("the settings in %s do not apply inside, because %s is shown as it is, and its gitdir condition "+
				"goes by a path that differs there; spell the condition with the path that commands see", r.Path, r.From)}, "%s")
			continue
		}
		if rest, ok := strings.CutPrefix(r.Written, "~/"); ok {
			r.Written = path.Join(home, rest)
		} else if !path.IsAbs(r.Written) {
			r.Written = path.Join(b.throughHomeLink(path.Dir(from)), r.Written)
		}
		at := path.Clean(r.Written)
		r.Written = b.throughHomeLink(at)
		if !b.leadsToHost(r) {
			missing = append(missing, r)
		} else if r.Includes != "" {
			opened[r.Includes] = at
		}
	}
	// The copy of a directory also serves the paths beneath it.
	slices.SortStableFunc(missing, func(x, y settings.Reference) int { return strings.Compare(x.Written, y.Written) })
	var linked []string
	for _, r := range missing {
		switch {
		case slices.ContainsFunc(linked, func(dir string) bool { return pathname.Within(r.Written, dir) }):
		case b.linkReference(r):
			linked = append(linked, r.Written)
		case !r.Optional:
			b.warnOf([]string{fmt.Sprintf("%s in %s does not apply inside, where %s is not visible; allow with %s",
				r.Key, r.From, r.Path, spec.WithReadOnly)}, "%s")
		}
	}
}

// openedOriginals returns the paths by which tools open the host's own settings files.
func (b *builder) openedOriginals(home string) map[string]string {
	opened := map[string]string{}
	for _, o := range b.settings.Originals {
		at := home + "/" + o.Name
		switch {
		case path.IsAbs(o.Name):
			opened[o.Source] = o.Name
		case home == b.Home && b.throughHomeLink(at) == at: // the tool reads the copy
		case b.shownSettings[o.Source]:
			opened[o.Source] = at
		case home == b.Home:
			b.warnOf([]string{fmt.Sprintf("~/%s does not apply inside, because it leads to %s, which is not visible; allow with %s",
				o.Name, o.Source, spec.WithReadOnly)}, "%s")
		}
	}
	return opened
}

// throughHomeLink follows the symlink to a grant, if a path of the private home has one.
func (b *builder) throughHomeLink(p string) string {
	if n := b.nodes.Cover(p); n != nil && n.Kind == Symlink && n.ToGrant {
		return n.Source + p[len(n.Path):]
	}
	return p
}

// leadsToHost reports whether a path as it is written already gives commands the host's file.
func (b *builder) leadsToHost(r settings.Reference) bool {
	if pathname.Within(r.Written, b.Home) || !path.IsAbs(r.Target) && !b.shownSettings[r.Includes] {
		return false
	}
	n := b.nodes.Cover(r.Written)
	return !b.Mounts || n != nil && n.Kind != Private
}

// linkReference reports false if there can be no symlink at the path as it is written.
func (b *builder) linkReference(r settings.Reference) bool {
	inHome := pathname.Within(r.Written, b.Home)
	if n := b.nodes.Cover(r.Written); n != nil && n.Kind != Private {
		return inHome // where it is the copy of the same file, or a toolchain's symlink
	}
	if !inHome && !b.Mounts {
		return false
	}
	for p := range b.nodes {
		if pathname.Within(p, r.Written) {
			return false
		}
	}
	target := r.Target
	if !path.IsAbs(target) { // relative, because a home without mounts has no path yet
		target, _ = filepath.Rel(path.Dir(r.Written), b.Home+"/"+target)
	}
	b.nodes[r.Written] = &Node{Path: r.Written, Kind: Symlink, Source: target}
	return true
}
