package rootfs

import (
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// HasOverlay reports whether the sandbox has an overlay that holds work. A toolchain's cache
// does not count, since help with renames would then slow down most sandboxes for little gain.
func (f *Files) HasOverlay() bool {
	holdsWork := func(n *view.Node) bool { return n.Kind == view.Overlay && !n.Optional }
	return f.tree != nil && (f.tree.Private || f.root.config.Image != nil || slices.ContainsFunc(f.View.Nodes, holdsWork))
}

// FromHost reports whether a path inside leads to the host's own files, with no overlay
// of the sandbox in between.
func (f *Files) FromHost(path string) bool {
	var nearest *view.Node
	for _, n := range f.View.Nodes { // parents first
		if (n.Shows() || n.Kind == view.Private) && pathname.Within(path, n.Path) {
			nearest = n
		}
	}
	return nearest != nil && (nearest.Kind == view.Bind || nearest.Kind == view.System || nearest.Copy != "")
}

// OwnMounts lists the mount points of a sandbox with an image whose files stay in memory or in
// the state directory. There are none if commands can reach that directory, and move files out.
func (f *Files) OwnMounts() []string {
	own := []string{"/"}
	for _, n := range f.View.Nodes {
		switch {
		case n.Kind == view.Bind && n.Writable && pathname.Within(f.State, n.Source):
			return nil
		case n.Kind == view.Private, n.Kind == view.Overlay && n.Workspace && n.Copy == "":
			own = append(own, n.Path)
		}
	}
	return own
}
