package view

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// This file places the mounts of WithMount, which show a host path somewhere else.
//
// The same host files can be visible at several paths with different rights, as when a part of
// the workspace is also mounted read-only. So each mount gets its masks and guards from a builder
// of its own, in which it is an ordinary grant, and its nodes then move to the target.

// writtenSources lists the sources of the writable mounts, and with all those of the other
// writable grants too. Their content is untrusted, also in a builder that has no node for them.
func (b *builder) writtenSources(all bool) (sources []string) {
	for _, g := range b.Spec.Grants {
		if g.Access == spec.ReadWrite && (all || g.At != "") {
			f, _ := b.resolve(g.Path) // addGrants reports an error
			sources = append(sources, f.path)
		}
	}
	return sources
}

// hostPaths returns each host path that a hidden path may mean: itself, and the file that a mount
// shows by that name. Every builder masks them all, so no other mount shows such a file.
func (b *builder) hostPaths(p string) []string {
	paths, deepest := []string{b.hostPath(p)}, ""
	for _, g := range b.elsewhere {
		if rest, ok := pathname.Cut(p, g.At); ok && len(g.At) > len(deepest) {
			paths, deepest = append(paths[:1], g.Path+rest), g.At
		}
	}
	return paths
}

// lookAtMounts returns the nodes of each mount and each tmpfs. Call it before addGitSettings.
func (b *builder) lookAtMounts(v *View) (trees [][]*Node, err error) {
	for _, t := range b.Spec.Tmpfs {
		trees = append(trees, []*Node{{Path: t.At, Kind: Private, Mode: fs.ModeDir | fs.ModeSticky | 0o777, Size: t.Size}})
	}
	for _, g := range b.elsewhere {
		tree, err := b.lookAtMount(v, g)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", spec.WithMount, err)
		}
		trees = append(trees, tree)
	}
	return trees, nil
}

// placeMounts adds what lookAtMounts has found. Call it once the other nodes have their
// final paths.
func (b *builder) placeMounts(trees [][]*Node) error {
	if len(trees) == 0 {
		return nil
	}
	slices.SortStableFunc(trees, func(x, y []*Node) int { return byPath(x[0], y[0]) })
	for _, tree := range trees {
		if err := b.place(tree); err != nil {
			return fmt.Errorf("%s: %w", spec.WithMount, err)
		}
	}
	b.pin()
	return nil
}

// lookAtMount returns the nodes of one mount at their paths inside, parents first.
func (b *builder) lookAtMount(v *View, g spec.Grant) ([]*Node, error) {
	source, err := b.resolve(g.Path)
	if err != nil {
		return nil, err
	}
	if source.path == "/" {
		return nil, fmt.Errorf("%s is the host's root; mount the directories in it", g.Path)
	}
	// The base is left out, since the sandbox's own /tmp does not cover the host's at the target.
	policy := *b.Policy
	policy.Spec, policy.base = b.specAround(g, source.path), Nodes{}
	own := policy.newBuilder()
	own.written, own.elsewhere = b.writtenSources(true), b.elsewhere
	for _, step := range []func() error{own.addGrants, own.hidePatterns, own.findUnmasked, own.maskCredentials} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	own.protectGit()
	own.maskClosedDirs()
	seen := new(View)
	own.fitMasksToGit(seen)
	if err := cmp.Or(own.err, own.addMasks(seen)); err != nil {
		return nil, err
	}
	for hidden, matched := range own.matched {
		b.matched[hidden] = b.matched[hidden] || matched
	}
	if w := b.workspace; w != nil && w.Kind == Overlay && g.Access == spec.ReadWrite &&
		(pathname.Within(source.path, w.Path) || pathname.Within(w.Path, source.path)) {
		b.warnOf([]string{g.At}, "writes to %s reach the workspace on the host for real, although that is copy-on-write")
	}
	for gitDir, names := range own.filtered {
		if rest, ok := pathname.Cut(gitDir, source.path); ok {
			b.filtered[g.At+rest] = names
		}
	}
	if b.ForGuest { // the copy must lack what the masks hide
		v.Masked = append(v.Masked, slices.DeleteFunc(seen.Masked, func(n *Node) bool { return !pathname.Within(n.Path, source.path) })...)
	}

	var tree []*Node
	for _, n := range own.nodes.Sorted() {
		if rest, ok := pathname.Cut(n.Path, source.path); ok {
			n := *n
			n.Path, n.Source, n.Workspace, n.InMount = g.At+rest, n.Path, false, true
			n.Writable = (n.Writable || rest == "") && g.Access == spec.ReadWrite
			tree = append(tree, &n)
		}
	}
	if len(tree) == 0 || tree[0].Path != g.At || tree[0].Kind != Bind {
		return nil, spec.Conflict(g.Path + " is both mounted and hidden")
	}
	return tree, nil
}

// specAround returns the spec in which a mount is an ordinary grant.
func (b *builder) specAround(mount spec.Grant, source string) *spec.Spec {
	s := *b.Spec
	s.Grants = slices.Clone(s.Grants)
	for i, g := range s.Grants {
		switch {
		case g.Access == spec.Hidden:
		case g == mount:
			s.Grants[i].At = ""
		case g.At == "":
			// The mount's own access decides for its source.
			if f, _ := b.resolve(g.Path); f.path == source {
				s.Grants[i].Access = mount.Access
			}
		}
	}
	// A mount is never copy-on-write, so a .git that only such a workspace opens stays read-only in it.
	if w := s.Workspace; w != nil && !w.InImage {
		s.Workspace = &spec.Workspace{Dir: w.Dir, At: w.At, WritableGit: w.WritableGit && !w.CopyOnWrite}
	}
	return &s
}

// place adds the nodes of one mount, and drops the protections of the files that it covers.
func (b *builder) place(tree []*Node) error {
	asked := tree[0].Path
	at, err := b.findTarget(tree[0])
	if err != nil {
		return err
	}
	var covered []string
	for p, n := range b.nodes {
		if !pathname.Within(p, at) || b.isBase(n) || n.Shows() || n.Size > 0 {
			continue
		}
		owner := b.nodes.Above(p)
		for owner != nil && !owner.Shows() {
			owner = b.nodes.Above(owner.Path)
		}
		if owner == nil || !pathname.Within(owner.Path, at) {
			covered = append(covered, p)
		}
	}
	maps.DeleteFunc(b.nodes, func(p string, n *Node) bool {
		return slices.Contains(covered, p) || n.Kind == Dir && pathname.Within(p, at)
	})
	for i, n := range tree {
		n.Path = at + n.Path[len(asked):]
		// A deeper grant keeps its place.
		if over := b.nodes.grantOver(n.Path); i == 0 || !over.Shows() || slices.Contains(tree, over) {
			b.nodes[n.Path] = n
		}
	}
	return b.checkBeneath(tree[0])
}
