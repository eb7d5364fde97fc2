package view

// maxLFSStores bounds the overlays that a hostile repository can ask for.
const maxLFSStores = 16

// overlayLFS gives Git LFS a store that it can write to in each read-only git directory. Its filter
// stores every file that git compares, so even `git status` would fail without one. Nothing
// there is worth keeping, since git cannot commit.
func (b *builder) overlayLFS() {
	if !b.Overlays {
		return
	}
	left := maxLFSStores
	for _, dir := range b.gitDirs {
		store := dir + "/lfs"
		if n := b.nodes.Cover(store); left == 0 || n == nil || n.Writable || n.Path == store || !b.exists(store) {
			continue
		}
		f, err := b.resolve(store)
		if err != nil || len(f.links) > 0 || !f.info.IsDir() || !b.commandsCanRead(f) {
			continue
		}
		n := f.node(Overlay)
		n.Writable, n.Optional = true, true
		if b.WritesCache == nil || b.WritesCache(n) {
			b.nodes[store] = n
			left--
		}
	}
}
