package view

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// View is what one sandbox sees.
type View struct {
	// Nodes are mounted on top of the policy's Base, parents first. With an image, Nodes
	// includes the base.
	Nodes []*Node
	// Workspace is among Nodes, or nil.
	Workspace *Node
	// Copies lists the Overlay nodes that get a private copy instead. Without mounts they
	// are not among Nodes.
	Copies []*Node
	// Masked lists the host paths inside a grant that are hidden, or whose content is
	// replaced.
	Masked []*Node
	// Lost lists the paths whose default protection cannot be enforced without a mount
	// namespace.
	Lost []string
	// Tracked lists the host files that a default mask would hide, but that show the
	// content tracked by git instead.
	Tracked []string
	// Env holds variables that commands need for this view.
	Env []string
	// SettingsEnv holds the caller's variables that carry over. Any other value outranks them.
	SettingsEnv []string
	// Withdrawn holds the symlinks to the host's caches that a lasting home may have from an earlier
	// sandbox, and that would now lead nowhere. They are by their names in the home.
	Withdrawn map[string]string
	// Repository is set under rootfs.Commits, and where that option would help.
	Repository *Repository

	all, granted Nodes
	hidden       Nodes
	patterns     []glob.Pattern
	unmasked     map[string]bool
	tools        tools
}

// shows reports whether the host's p is visible at its own path.
func (v *View) shows(p string) bool {
	n := v.all.grantOver(p)
	return n != nil && n.Shows() && n.Source == n.Path
}

// Cover returns the nearest node at or above p, or nil.
func (v *View) Cover(p string) *Node { return v.all.Cover(p) }

// MaskedByDefault reports whether a mask that Local.Unmasked could lift covers p.
func (v *View) MaskedByDefault(p string) bool {
	n := v.Cover(p)
	return n != nil && n.Implied && (n.Credential || n.Kind == File)
}

// Granted returns the node for a grant, given the path as the caller wrote it, or nil.
func (v *View) Granted(asked string) *Node { return v.granted[asked] }

// builder holds the state of one Look. Its nodes are keyed by host paths until
// moveWorkspace and fitImage move them to the paths that commands see.
type builder struct {
	*Policy
	nodes     Nodes // the base, and what goes on top
	workspace *Node
	links     []*Node
	granted   Nodes // by the paths that they were asked for
	// hidden holds the masks. They are added to nodes late, by addMasks, because most of
	// them cover nothing visible and need no mount.
	hidden   Nodes
	patterns []glob.Pattern  // those in force
	matched  map[string]bool // the spec's hidden paths that hide something
	unmasked map[string]bool // symlinks resolved, except in the last component
	// filtered lists, by git directory, the masked files that get maskFilter.
	filtered map[string][]string
	// linkedGitDir is the git directory outside the workspace that grantGitDir has added.
	linkedGitDir string
	gitDirs      []string // those that protectGit has found
	written      []string // see writtenSources
	// elsewhere has the grants of WithMount, also in the builder of one of them.
	elsewhere []spec.Grant

	settingsState
	toolState

	// Untrusted files decide how much work a Look does, so that work is bounded.
	bytesRead                      int
	gitWork, ruleWork, substitutes gitdata.Budget

	err error // the first failure in a step that cannot return one
}

func (p *Policy) newBuilder() *builder {
	b := &builder{
		Policy: p, nodes: maps.Clone(p.base), granted: Nodes{}, hidden: Nodes{},
		matched: map[string]bool{}, unmasked: map[string]bool{}, filtered: map[string][]string{},
		gitWork: maxGitWork, ruleWork: maxRuleWork, substitutes: maxSubstitutes,
	}
	if p.discovered != nil {
		b.toolchains = p.discovered()
	}
	return b
}

// Look reads the host's files and returns the view as of now.
func (p *Policy) Look() (*View, error) {
	own := *p
	var fault error
	own.dirs, own.fault = map[string]fs.FileInfo{}, &fault
	v, err := own.look()
	if fault != nil {
		return nil, fmt.Errorf("cannot tell what to protect: %w", fault)
	}
	return v, err
}

func (p *Policy) look() (*View, error) {
	b := p.newBuilder()
	b.written = b.writtenSources(false)
	for _, g := range p.Spec.Grants {
		if g.At != "" {
			b.elsewhere = append(b.elsewhere, g)
		}
	}
	if err := b.addGrants(); err != nil {
		return nil, err
	}
	b.addToolchains()
	for _, step := range []func() error{b.checkCopies, b.hidePatterns, b.findUnmasked, b.maskCredentials} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	b.protectGit()
	// protectGit may have granted a git directory outside the workspace.
	if err := cmp.Or(b.err, b.checkScratch()); err != nil {
		return nil, err
	}
	v := &View{hidden: b.hidden, patterns: b.patterns, unmasked: b.unmasked}
	b.readSettings(v)
	b.letGitLookUp(v)
	b.maskClosedDirs()
	b.addLinks()
	if err := b.allowCommits(v); err != nil {
		return nil, err
	}
	b.overlayLFS()
	b.fitMasksToGit(v)
	mounts, err := b.lookAtMounts(v)
	if err != nil {
		return nil, err
	}
	b.addGitSettings(v)
	b.grantAroundMasks()
	b.locateTools(v)
	if err := b.addMasks(v); err != nil {
		return nil, err
	}
	if !p.Mounts {
		if err := b.flatten(v); err != nil {
			return nil, err
		}
	}
	b.pin()
	b.moveWorkspace()
	b.addHomeLinks()
	b.addToolsToHome(v)
	b.addSettings()
	b.addOwnCaches(v)
	b.tellPnpm()
	if p.Image != "" {
		if err := b.fitImage(); err != nil {
			return nil, err
		}
	}
	if err := b.placeMounts(mounts); err != nil {
		return nil, err
	}
	if p.Image != "" {
		if err := b.hideInImage(); err != nil {
			return nil, err
		}
	}
	b.warnOfUnmatched()
	b.takeCopies(v)
	v.all, v.granted, v.Workspace = b.nodes, b.granted, b.workspace
	for _, n := range b.nodes.Sorted() {
		// The base is mounted before Look, but a part of it has to be mounted again if a
		// grant above it would cover it.
		if p.Image != "" || !b.isBase(n) || b.buried(n) {
			v.Nodes = append(v.Nodes, n)
		}
	}
	// The sort is stable, so that a symlink is made before its anchor is mounted.
	v.Nodes = slices.AppendSeq(v.Nodes, maps.Values(b.anchors()))
	slices.SortStableFunc(v.Nodes, byPath)
	return v, nil
}

func (b *builder) isBase(n *Node) bool { return b.base[n.Path] == n }

// buried reports whether n is a private directory or a generated file of the base that
// the mount of a grant would cover.
func (b *builder) buried(n *Node) bool {
	above := b.nodes.Above(n.Path)
	for above != nil && b.isBase(above) {
		above = b.nodes.Above(above.Path)
	}
	return above != nil && (n.Kind == Private || n.Kind == File)
}

// addGrants adds the workspace and the granted paths, and masks the hidden ones. A path
// that is granted both read-only and writable is read-only.
func (b *builder) addGrants() error {
	type route struct {
		asked string
		found
	}
	var routes []route
	add := func(asked string, writable bool) (*Node, error) {
		f, err := b.resolve(asked)
		if err != nil {
			return nil, err
		}
		if f.path == "/" || b.Mounts && pathname.Within(f.path, "/proc") {
			return nil, fmt.Errorf("%s cannot be granted this way: the sandbox has its own", asked)
		}
		routes = append(routes, route{asked, f})
		n := b.nodes[f.path]
		if n == nil || b.isBase(n) {
			n = f.node(Bind)
			n.Writable, b.nodes[f.path] = true, n
		}
		n.Writable = n.Writable && writable
		b.granted[asked] = n
		return n, nil
	}

	if w := b.Spec.Workspace; w != nil && !w.InImage {
		var err error
		b.workspace, err = add(w.Dir, true)
		if err != nil {
			return fmt.Errorf("workspace: %w", err)
		}
		b.workspace.Workspace = true
	}
	for _, g := range b.Spec.Grants {
		if g.Access == spec.Hidden || g.At != "" {
			continue
		}
		if g.Access == spec.ReadOnly && b.readsOwnProc(g.Path) {
			continue
		}
		for _, p := range b.expand(g.Path) {
			if _, err := add(p, g.Access == spec.ReadWrite); err != nil {
				return fmt.Errorf("%s path: %w", g.Access, err)
			}
		}
	}
	if w := b.workspace; w != nil && w.Writable && b.Spec.CopyOnWrite() {
		w.Kind = Overlay
		if b.Mounts {
			b.warnOfWriteThrough()
		}
	}
	if err := b.addScratch(); err != nil {
		return err
	}
	for _, r := range routes {
		if l := b.planted(r.links); l != nil {
			return fmt.Errorf("%s leads through the symlink %s, which a command could have planted; grant its target instead", r.asked, l.Path)
		}
		b.links = append(b.links, r.links...)
	}
	for _, g := range b.Spec.Grants {
		if g.Access != spec.Hidden {
			continue
		}
		for _, p := range b.hostPaths(g.Path) {
			b.matched[g.Path] = b.matched[g.Path] || b.exists(p)
			if err := b.hide(p, Node{}); err != nil {
				return err
			}
		}
	}
	return nil
}

// warnOfWriteThrough warns of writable grants inside a copy-on-write workspace, since
// the caller probably expects that nothing there reaches the host.
func (b *builder) warnOfWriteThrough() {
	var paths []string
	for _, n := range b.nodes.Sorted() {
		if n.writesHost() && pathname.Within(n.Path, b.workspace.Path) {
			paths = append(paths, n.Path)
		}
	}
	b.warnOf(paths, "writes to %s reach the host for real, although the workspace is copy-on-write, "+
		fmt.Sprintf("because of %s; %s lifts a mask without that", spec.WithReadWrite, spec.WithUnmasked))
}

// expand turns a grant of "/" into the entries of "/", leaving out those that each
// sandbox has its own copy of. Any other path is returned as it is.
func (b *builder) expand(p string) []string {
	if p != "/" {
		return []string{p}
	}
	var paths []string
	entries, _ := b.readDir("/")
	for _, e := range entries {
		p := "/" + e.Name()
		if _, err := b.resolve(p); err == nil && !slices.Contains([]string{"/proc", "/dev", "/tmp", "/run"}, p) && b.base[p] == nil {
			paths = append(paths, p)
		}
	}
	return paths
}

// hostPath translates a path beneath the workspace's mount point inside the sandbox to
// the host's path. Any other path is returned as it is.
func (b *builder) hostPath(p string) string {
	if at := b.workspaceAt(); at != "" {
		if rest, ok := pathname.Cut(p, at); ok && !pathname.Within(p, b.workspace.Path) {
			return b.workspace.Path + rest
		}
	}
	return p
}

// planted returns the first symlink that a command could have created, or nil.
func (b *builder) planted(links []*Node) *Node {
	for _, l := range links {
		if b.inHostile(l.Path) {
			return l
		}
	}
	return nil
}

// inHostile reports whether p lies beneath any directory that commands write to. A
// read-only grant in between does not make p trusted, because an earlier sandbox may
// have run without that grant.
func (b *builder) inHostile(p string) bool {
	for n := b.nodes.Cover(p); n != nil; n = b.nodes.Above(n.Path) {
		if n.hostile() {
			return true
		}
	}
	return slices.ContainsFunc(b.written, func(dir string) bool { return pathname.Within(p, dir) })
}

// addLinks recreates the host's symlinks that lead to grants, where no grant shows them,
// so that a granted path works as the caller spelled it.
func (b *builder) addLinks() {
	for _, l := range b.links {
		if n := b.nodes.Cover(l.Path); n == nil || (n.Kind == Private || n.Kind == Dir) && n.Path != l.Path {
			b.nodes[l.Path] = &Node{Path: l.Path, Kind: Symlink, Source: l.Source, ToGrant: true}
		}
	}
}

// masked reports whether p is hidden by a mask that no grant beneath it lifts.
func (b *builder) masked(p string) bool {
	mask, grant := b.hidden.Cover(p), b.nodes.grantOver(p)
	return mask != nil && (grant == nil || pathname.Within(mask.Path, grant.Path))
}

// visible reports whether commands can see the host's p.
func (b *builder) visible(p string) bool {
	grant := b.nodes.grantOver(p)
	return grant != nil && grant.Shows() && !b.masked(p)
}

// holders returns the directories that have a grant beneath them.
func (b *builder) holders() map[string]bool {
	holds := map[string]bool{}
	for p, n := range b.nodes {
		for dir := path.Dir(p); n.Shows() && dir != "/" && !holds[dir]; dir = path.Dir(dir) {
			holds[dir] = true
		}
	}
	return holds
}

// guard keeps p from being written to, renamed or replaced.
func (b *builder) guard(p string, mode fs.FileMode) {
	if n := b.nodes.Cover(p); n != nil && n.Path != p && n.writesHost() && !b.masked(p) {
		b.nodes[p] = &Node{Path: p, Kind: Guard, Mode: mode, Implied: true}
	}
}

// pin turns each directory between a writable grant and a node beneath it into a mount
// point. Otherwise a command could rename such a directory, which moves the node's mount
// along with it, and then create its own file at the node's path.
func (b *builder) pin() {
	if !b.Mounts {
		return
	}
	for _, n := range b.nodes.Sorted() {
		above := b.nodes.Above(n.Path)
		if above == nil || !above.Writable || above.Kind != Bind && above.Kind != Guard {
			continue
		}
		maps.Insert(b.nodes, pinsBetween(above, n))
	}
}
