package view

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/sandbox/sandbox/internal/layer/rootfs/toolchain"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// toolState is what one Look has decided about the toolchains.
type toolState struct {
	toolchains *toolchain.Found // nil without
	toolEnv    []string
	toolLinks  map[string]string // as toolchain.Found.HomeLinks, with the caches
	cold       []toolchain.Cache // those that commands do not get from the host
	split      []string          // the directories that grantAroundMasks has replaced
	pnpmStore  string
}

// findToolchains starts the search, which is most of a first start, and returns a function that waits for it.
func (p *Policy) findToolchains() func() *toolchain.Found {
	c := toolchain.Config{Homes: p.homes, IsCredential: p.IsCredential}
	for _, n := range system() {
		c.System = append(c.System, n.Path)
	}
	if w := p.Spec.Workspace; w != nil {
		f, _ := p.resolve(w.Dir)
		c.Workspace, c.Untrusted = f.path, []string{f.path}
	}
	for _, g := range slices.Concat(p.Spec.Grants, p.Spec.Landlock.Paths) {
		if g.Access == spec.ReadWrite {
			f, _ := p.resolve(g.Path)
			c.Untrusted = append(c.Untrusted, f.path)
		}
	}
	if p.Scratch {
		c.Untrusted = append(c.Untrusted, ScratchDirs()...)
	}
	found := sync.OnceValue(func() *toolchain.Found { return toolchain.Find(c) })
	go found()
	return found
}

// addToolchains adds what the programs on PATH need. It never overrides a grant.
func (b *builder) addToolchains() {
	if b.toolchains == nil {
		return
	}
	b.toolLinks = maps.Clone(b.toolchains.HomeLinks)
	for _, name := range slices.Sorted(maps.Keys(b.toolchains.Links)) {
		if !b.inHostile(name) && b.hidden.Cover(name) == nil {
			b.links = append(b.links, &Node{Path: name, Kind: Symlink, Source: b.toolchains.Links[name]})
		}
	}
	b.addCaches()
	for _, place := range b.toolchains.Places {
		f, ok := b.toolPath(place.Path)
		switch above := b.nodes.Cover(f.path); {
		case !ok:
		case place.Rewritten && !b.granted.has(f.path) && b.canOverlay(f):
			b.addTool(f, Overlay)
		case above == nil || !above.Shows():
			b.addTool(f, Bind)
		}
	}
}

// has reports whether some node has the Path p. Grants are keyed by the paths that were asked for,
// which may lead there through symlinks.
func (ns Nodes) has(p string) bool {
	for _, n := range ns {
		if n.Path == p {
			return true
		}
	}
	return false
}

// toolPath resolves a path of a toolchain, and reports whether it may be shown. The host's files
// may have changed since they were found.
func (b *builder) toolPath(name string) (found, bool) {
	f, err := b.resolve(name)
	return f, err == nil && b.planted(f.links) == nil && !b.inHostile(f.path) && b.hidden.Cover(f.path) == nil
}

func (b *builder) addTool(f found, kind Kind) *Node {
	n := f.node(kind)
	n.Optional, n.Writable = true, kind == Overlay
	// A service in /opt may keep its keys beside its programs.
	inHome := slices.ContainsFunc(b.homes, func(home string) bool { return pathname.Within(n.Path, home) })
	n.Public = b.RootCaller && kind == Bind && n.UID == 0 && n.Mode&0o005 == 0o005 && !inHome
	b.nodes[n.Path] = n
	return n
}

// canOverlay reports whether commands could write to an overlay of a directory.
func (p *Policy) canOverlay(f found) bool { return p.Overlays && p.canWrite(f, Overlay) }

// writableCache is all that Config.WritesCache goes by.
type writableCache struct {
	path     string
	kind     Kind
	device   uint64
	uid, gid uint32
}

// canWrite remembers each yes, since asking can take a trial mount.
func (p *Policy) canWrite(f found, kind Kind) bool {
	n := f.node(kind)
	n.Writable = true
	key := writableCache{n.Path, kind, uint64(f.info.Sys().(*syscall.Stat_t).Dev), n.UID, n.GID} //nolint:unconvert // narrower on some machines
	if _, known := p.writable.Load(key); known || p.WritesCache == nil {
		return true
	}
	if !p.WritesCache(n) {
		return false
	}
	p.writable.Store(key, true)
	return true
}

// grantAroundMasks is for a sandbox without mounts, where nothing can be masked. It replaces each
// toolchain that holds a credential with the entries beside that credential.
func (b *builder) grantAroundMasks() {
	if b.Mounts {
		return
	}
	for _, mask := range b.hidden.Sorted() {
		for {
			n := b.nodes.Cover(mask.Path)
			if n == nil || n.Kind != Bind || !n.Optional || n.Writable {
				break
			}
			delete(b.nodes, n.Path)
			if n.Path == mask.Path {
				continue
			}
			b.split = append(b.split, n.Path)
			entries, _ := b.readDir(n.Path)
			for _, e := range entries {
				f, err := b.resolve(n.Path + "/" + e.Name())
				if err == nil && len(f.links) == 0 && b.nodes[f.path] == nil {
					b.addTool(f, Bind)
				}
			}
		}
	}
}

// addToFreeHome adds a node beneath the private home, unless another is in its way.
func (b *builder) addToFreeHome(name string, n Node) bool {
	n.Path = b.Home + "/" + name
	if above := b.nodes.Cover(n.Path); above != nil && above.Kind != Private {
		return false
	}
	for other := range b.nodes {
		if pathname.Within(other, n.Path) {
			return false
		}
	}
	b.nodes[n.Path] = &n
	return true
}

// addToolsToHome gives the private home what programs look for beneath HOME. Call it after
// addHomeLinks, so that the caller's grants come first.
func (b *builder) addToolsToHome(v *View) {
	if b.toolchains == nil {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(b.toolLinks)) {
		if target := b.toolLinks[name]; b.visible(target) || slices.Contains(b.split, target) {
			b.addToFreeHome(name, Node{Kind: Symlink, Source: target})
		}
	}
	for name, content := range b.toolchains.HomeFiles {
		b.addToFreeHome(name, Node{Kind: File, Mode: 0o644, Content: content})
	}
	b.addSelectors(v)
	b.addWithheld()
}

// addSelectors adds the files outside the workspace that select a toolchain's version.
func (b *builder) addSelectors(v *View) {
	for _, s := range b.toolchains.Selectors {
		f, ok := b.toolPath(s.Source)
		if !ok {
			continue
		}
		b.warnOfVariables(s)
		n := Node{Path: s.Path, Kind: File, Mode: 0o644, Content: s.Content}
		if at := b.workspaceAt(); at != "" && s.Dir != "" {
			rest, _ := pathname.Cut(s.Path, s.Dir)
			n.Path = path.Join(path.Dir(at), rest)
		}
		above := b.nodes.Cover(n.Path)
		switch {
		case s.InHome != "":
			b.addToFreeHome(s.InHome, n)
		case above != nil && above.Kind != Private:
		case b.Mounts:
			b.nodes[n.Path] = &n
		case s.Whole:
			b.addTool(f, Bind)
		case slices.ContainsFunc(b.toolchains.Selectors, func(o toolchain.Selector) bool { return o.InHome != "" && o.Source == s.Source }):
			// mise would stop at a file that it cannot read, although it has the copy in the home.
			const ignored = "MISE_IGNORED_CONFIG_PATHS"
			v.tools.locations[ignored] = append(v.tools.locations[ignored], s.Path)
		default:
			b.warnOf([]string{s.Path}, "without namespaces, commands cannot read %s, which selects versions but has other settings too")
		}
	}
}

// warnOfVariables names what a selector sets outside, and commands will find unset.
func (b *builder) warnOfVariables(s toolchain.Selector) {
	unset := slices.DeleteFunc(slices.Clone(s.Variables), func(name string) bool {
		_, given := spec.Getenv(b.Spec.Env, name)
		return given || slices.Contains(b.SecretVariables, name)
	})
	if !b.visible(s.Source) && !b.Unconfined {
		b.warnOf(unset, fmt.Sprintf("mise does not set %%s inside, since its variables may be secret; %s with %s shows them all",
			spec.WithReadOnly, strings.ReplaceAll(s.Source, "%", "%%")))
	}
}

// addWithheld stands in for each file that a script sources and does not get. Many scripts would
// otherwise go on with their defaults, and say nothing.
func (b *builder) addWithheld() {
	for _, w := range b.toolchains.Withheld {
		if b.visible(w.Path) && w.InHome == "" || b.hiddenByCaller(w.Path) {
			continue
		}
		n := Node{Path: w.Path, Kind: File, Mode: 0o644}
		n.Content = notice(fmt.Sprintf("a script goes on without %s, which may hold credentials; %s with that path shows it", w.Path, spec.WithReadOnly))
		if b.visible(w.Path) {
			n = Node{Kind: Symlink, Source: w.Path}
		}
		if above := b.nodes.Cover(w.Path); w.InHome != "" {
			b.addToFreeHome(w.InHome, n)
		} else if b.Mounts && (above == nil || above.Kind == Private) {
			b.nodes[n.Path] = &n
		}
	}
}

// closeFiles masks the files that might be private, so that reading one fails.
func (b *builder) closeFiles() error {
	for _, name := range b.toolchains.Closed {
		if b.hidden[name] != nil {
			continue
		}
		// The mask's mount is read-only, so the permission to write gives nothing.
		if err := b.hide(name, Node{Implied: true, Credential: true, Perm: 0o200}); err != nil {
			return err
		}
	}
	return nil
}
