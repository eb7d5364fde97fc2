package view

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/sandbox/sandbox/internal/layer/rootfs/toolchain"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// ownCachesAt is where a sandbox with mounts has Config.OwnCaches.
const ownCachesAt = "/.sandbox/caches"

// addCaches shows each of the host's caches copy-on-write. It leaves the others to addOwnCaches.
func (b *builder) addCaches() {
	for _, c := range b.toolchains.Caches {
		if !b.addHostCache(c) {
			b.cold = append(b.cold, c)
			continue
		}
		if c.Variable != "" {
			b.toolEnv = append(b.toolEnv, c.Variable+"="+c.Dir)
		}
		f, _ := b.resolve(c.Dir)
		b.toolLinks[c.Usual] = f.path
		if c.Name == toolchain.PnpmStore {
			b.pnpmStore = c.Dir
		}
	}
}

func (b *builder) addHostCache(c toolchain.Cache) bool {
	if c.Dir == "" {
		return false
	}
	f, ok := b.toolPath(c.Dir)
	switch {
	case b.inHostile(f.path): // commands write to it as they do outside
		return b.planted(f.links) == nil && (c.Exists || c.Pinned || os.Getenv(c.Variable) != "")
	case !ok || !c.Exists || b.granted.has(f.path):
		return ok && c.Exists
	case b.canOverlay(f):
		b.addTool(f, Overlay).Cache = c.Name
	case c.Use == toolchain.Reads || c.Use == toolchain.ReadsOffline && !b.Online:
		b.addTool(f, Bind)
	default:
		return false
	}
	return true
}

// addOwnCaches gives a place to the caches that commands do not get from the host. Most stay in the
// private home, unless they are to last. Call it once the rest of that home is known.
func (b *builder) addOwnCaches(v *View) {
	if b.toolchains == nil {
		return
	}
	own := b.openOwnCaches()
	if own != nil {
		defer own.Close()
	}
	// provide makes a directory among the lasting ones. Commands may have left anything there.
	provide := func(name string) bool { return own != nil && makeOwnDir(own, name) == nil }
	at := ownCachesAt
	if !b.Mounts {
		at = b.OwnCaches
	}
	var links []string // beneath the home, and at the same names among the lasting caches
	v.Withdrawn = map[string]string{}
	for _, c := range b.cold {
		if c.Exists {
			f, _ := b.resolve(c.Dir)
			v.Withdrawn[c.Usual] = f.path
		}
		if c.Pinned && b.addPinnedCache(c, provide(c.Usual)) {
			b.pnpmStore = c.Dir
			continue
		}
		if c.Name == toolchain.PnpmStore {
			b.pnpmStore = "~/" + c.Usual // or it would make a store in the workspace
		}
		if len(c.Lasting) == 0 {
			links = append(links, c.Usual)
		}
		for _, name := range c.Lasting {
			links = append(links, c.Usual+"/"+name)
		}
	}
	if own == nil || b.Caches.HomeLasts {
		return
	}
	f, _ := b.resolve(b.OwnCaches)
	n := f.node(Bind)
	n.Path, n.Writable, n.Optional, n.Public = at, true, true, true
	b.nodes[at] = n

	// All of ~/.cache lasts, for the tools that nobody has listed. The host's caches are then
	// reached by symlinks that lie in it.
	inCache := Nodes{}
	for name, n := range b.nodes {
		if pathname.Within(name, b.Home+"/.cache") {
			inCache[name] = n
		}
	}
	if !slices.ContainsFunc(inCache.Sorted(), func(n *Node) bool { return n.ToGrant || n.Kind != Symlink }) && provide(".cache") {
		for name, n := range inCache {
			delete(b.nodes, name)
			keepLink(own, name[len(b.Home)+1:], n.Source)
		}
		links = append(links, ".cache")
	}
	slices.Sort(links) // parents first
	for _, name := range links {
		if _, err := own.Readlink(name); err == nil { // to a cache that the host no longer has
			_ = own.Remove(name)
		}
		if provide(name) {
			b.addToFreeHome(name, Node{Kind: Symlink, Source: at + "/" + name})
		}
	}
}

// makeOwnDir makes a directory among the lasting caches, with the same owner as their top.
func makeOwnDir(own *os.Root, name string) error {
	if info, err := own.Stat(name); err == nil && info.IsDir() {
		return nil
	}
	top, err := own.Stat(".")
	if err == nil {
		err = own.MkdirAll(name, 0o700)
	}
	for ; err == nil && name != "."; name = path.Dir(name) {
		st := top.Sys().(*syscall.Stat_t)
		err = own.Lchown(name, int(st.Uid), int(st.Gid))
	}
	return err
}

// keepLink makes a symlink among the lasting caches. If it fails, a tool only finds its cache cold.
func keepLink(own *os.Root, name, target string) {
	if old, _ := own.Readlink(name); old != target {
		_ = makeOwnDir(own, path.Dir(name))
		_ = own.RemoveAll(name)
		_ = own.Symlink(target, name)
	}
}

// openOwnCaches returns nil if the policy has none, or if commands could not write to them.
func (b *builder) openOwnCaches() *os.Root {
	if b.OwnCaches == "" {
		return nil
	}
	if f, ok := b.toolPath(b.OwnCaches); !ok || b.Mounts && !b.canWrite(f, Bind) {
		return nil
	}
	own, _ := os.OpenRoot(b.OwnCaches)
	return own
}

// addPinnedCache makes a cache that the host lacks so far at the path where the host will have it.
func (b *builder) addPinnedCache(c toolchain.Cache, lasts bool) bool {
	f, _ := b.resolve(c.Dir)
	if above := b.nodes.Cover(f.path); !b.Mounts || c.Dir == "" || above != nil && above.Kind != Private {
		return false
	}
	n := &Node{Kind: Private, Mode: fs.ModeDir | 0o755, Cache: c.Name}
	if lasts {
		if own, err := b.resolve(b.OwnCaches + "/" + c.Usual); err == nil && len(own.links) == 0 {
			n = own.node(Bind)
			n.Public = true
		}
	}
	n.Path, n.Writable, n.Optional = f.path, true, true
	b.nodes[n.Path] = n
	return true
}

// tellPnpm names the store in pnpm's own settings, because npm warns of a variable for it.
func (b *builder) tellPnpm() {
	if b.pnpmStore == "" {
		return
	}
	const name = ".config/pnpm/rc"
	line := "store-dir=" + quote(b.pnpmStore) + "\n"
	if n := b.nodes[b.Home+"/"+name]; n != nil && n.Kind == File {
		n.Content = append(slices.Clip(n.Content), "\n"+line...)
		return
	}
	b.addToFreeHome(name, Node{Kind: File, Mode: 0o644, Content: []byte(line)})
}
