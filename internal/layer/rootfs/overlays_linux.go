package rootfs

import (
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// HasOverlay reports whether the sandbox has mounted any overlay. Call it after MountGrants.
func (f *Files) HasOverlay() bool { return f.tree != nil && (len(f.tree.Uppers) > 0 || f.tree.Private) }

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
