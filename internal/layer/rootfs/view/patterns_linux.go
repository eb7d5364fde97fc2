package view

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// hidePatterns masks what the patterns match among the host's files.
func (b *builder) hidePatterns() error {
	if len(b.Patterns) == 0 || b.Spec.Disabled {
		return nil
	}
	holds := b.holders()
	s := &search{
		listings: map[string][]listed{}, unreadable: b.noteLocked,
		holds: func(p string) bool { return holds[p] || b.nodes[p] != nil },
		// Without mounts, Landlock's extra paths are visible too, and those are not
		// among the nodes.
		shows: func(dir string) bool {
			return holds[dir] || b.visible(dir) || !b.Mounts && !pathname.Within(dir, "/proc")
		},
	}
	for _, p := range b.Patterns {
		if _, err := b.lstat(p.Literal); p.Existed && err == nil {
			b.warnOfNamesake(s, p)
			continue
		}
		b.patterns = append(b.patterns, p)
		if err := b.hideMatches(s, p); err != nil {
			return fmt.Errorf("hidden pattern %s: %w", p.Text, err)
		}
	}
	// A hidden directory hides the toolchains in it.
	maps.DeleteFunc(b.nodes, func(p string, n *Node) bool { return n.Shows() && n.Optional && b.hidden.Cover(p) != nil })
	return nil
}

func (b *builder) hideMatches(s *search, p glob.Pattern) error {
	if err := b.checkReachable(p); err != nil {
		return err
	}
	matches, err := b.matchOnHost(s, p.Routes)
	if err != nil {
		return err
	}
	for _, name := range matches {
		b.matched[p.Literal] = true
		// A match may be a symlink to anything, including what cannot be hidden. A grant
		// of the exact path is more specific than a pattern, and wins.
		f, _ := b.resolve(name)
		if n := b.nodes[f.path]; f.path == "/" || isOwn(f.path) || n != nil && n.Shows() && !n.Optional && !b.isBase(n) {
			continue
		}
		if err := b.hide(name, Node{}); err != nil {
			return err
		}
	}
	return nil
}

// checkReachable refuses a pattern that applies to a microVM's image, because the host
// does not search that image.
func (b *builder) checkReachable(p glob.Pattern) error {
	inImage := func(r glob.Route) bool {
		n, w := b.base.Cover(r.Dir), b.Spec.Workspace
		return n != nil && n.Kind == System && n == b.nodes.Cover(r.Dir) || w != nil && w.InImage && len(r.Beneath(w.Dir)) > 0
	}
	if b.ForGuest && slices.ContainsFunc(p.Routes, inImage) {
		return spec.Conflict("in a microVM a pattern cannot match the image's files; name each of them")
	}
	return nil
}

func (b *builder) matchOnHost(s *search, routes []glob.Route) (all []string, err error) {
	for _, r := range routes {
		dirs, tails := []string{b.hostPath(r.Dir)}, glob.Tails{r.Tail}
		if r.Dir == "" {
			dirs, tails = b.grantedDirs(), glob.Tails{glob.AtAnyDepth(r.Tail)}
		}
		for _, dir := range dirs {
			matches, err := s.find(dir, tails)
			if err != nil {
				return nil, err
			}
			all = append(all, matches...)
		}
		for _, g := range b.elsewhere {
			if tails := r.Beneath(g.At); r.Dir != "" && len(tails) > 0 {
				matches, err := s.find(g.Path, tails)
				if err != nil {
					return nil, err
				}
				all = append(all, matches...)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// grantedDirs returns the directories in which a pattern without a slash is matched. It
// leaves out the system directories and the toolchains, where a pattern such as "*.pem"
// would only break programs.
func (b *builder) grantedDirs() (dirs []string) {
	for _, n := range b.granted.Sorted() {
		dirs = append(dirs, n.Path)
	}
	if !b.Mounts {
		for _, g := range b.Spec.Landlock.Paths {
			dirs = append(dirs, g.Path)
		}
	}
	return dirs
}

// warnOfNamesake warns when a file that is literally named like a pattern, such as
// "*.key", turns the pattern off and leaves other matches visible. A command could have
// created the file for that purpose.
func (b *builder) warnOfNamesake(s *search, p glob.Pattern) {
	namesake, _ := b.resolve(p.Literal)
	if !b.inHostile(namesake.path) && b.planted(namesake.links) == nil {
		return
	}
	routes := slices.Clone(p.Routes)
	for i, r := range routes {
		// If the file exists, loading a policy file turns "*.key" into its absolute
		// path. The original pattern applied at any depth.
		if r.Dir != "" && glob.Floats(r.Tail) {
			routes[i].Tail = glob.AtAnyDepth(r.Tail)
		}
	}
	others, _ := b.matchOnHost(s, routes) // the search is only for the warning's sake
	others = slices.DeleteFunc(others, func(name string) bool {
		f, _ := b.resolve(name)
		return f.path == namesake.path || b.masked(f.path)
	})
	b.warnOf(others, strings.ReplaceAll(p.Literal, "%", "%%")+" exists, so it is hidden by that name and is no pattern: %s stays visible")
}

// hideInImage masks the image's own files that the hidden paths name or match.
func (b *builder) hideInImage() error {
	own := func(p string) bool {
		n := b.nodes.Cover(p)
		return p != "/" && (n == nil || n.FromImage || n.Kind == Dir)
	}
	hide := func(name, asked string) {
		f, err := b.resolveIn(b.Lower, name)
		b.matched[asked] = b.matched[asked] || err == nil
		if err == nil && own(f.path) {
			b.nodes[f.path] = &Node{Path: f.path, Kind: Empty, Mode: f.info.Mode()}
		}
	}
	for _, g := range b.Spec.Grants {
		if g.Access == spec.Hidden {
			hide(g.Path, g.Path)
		}
	}
	s := &search{
		root: b.Lower, listings: map[string][]listed{}, unreadable: func(error) {},
		shows: own, holds: func(string) bool { return false },
	}
	for _, p := range b.patterns {
		if _, err := b.resolveIn(b.Lower, p.Literal); err == nil {
			continue
		}
		for _, r := range p.Routes {
			if w := b.workspace; r.Dir == "" && w != nil && w.FromImage {
				r = glob.Route{Dir: w.Path, Tail: glob.AtAnyDepth(r.Tail)}
			}
			if r.Dir == "" {
				continue
			}
			matches, err := s.find(r.Dir, glob.Tails{r.Tail})
			if err != nil {
				return fmt.Errorf("hidden pattern %s: %w", p.Text, err)
			}
			for _, name := range matches {
				hide(name, p.Literal)
			}
		}
	}
	return nil
}

// warnOfUnmatched warns of each hidden path that hides nothing, which is often a typo.
func (b *builder) warnOfUnmatched() {
	format := "hidden path %s matches nothing"
	if b.ForGuest {
		format += " on the host"
	}
	for _, g := range b.Spec.Grants {
		if g.Access != spec.Hidden || b.matched[g.Path] {
			continue
		}
		name := g.Path
		if i := slices.IndexFunc(b.patterns, func(p glob.Pattern) bool { return p.Literal == g.Path }); i >= 0 {
			name = b.patterns[i].Text
		}
		b.warnOf([]string{name}, format)
	}
}

// patternsBeneath returns the parts of the patterns that apply in the workspace,
// relative to it.
func (v *View) patternsBeneath() (tails glob.Tails) {
	for _, p := range v.patterns {
		for _, r := range p.Routes {
			tails = append(tails, r.Beneath(v.Workspace.Path)...)
			if f, _ := resolve(r.Dir); r.Dir != "" {
				tails = append(tails, glob.Route{Dir: f.path, Tail: r.Tail}.Beneath(v.Workspace.Source)...)
			}
		}
	}
	slices.Sort(tails)
	return slices.Compact(tails)
}
