package view

import (
	"fmt"
	"path"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// fitImage resolves each node's path through the image's own symlinks, such as /bin to
// /usr/bin, so that mounting never has to follow a symlink.
func (b *builder) fitImage() error {
	fitted, places := Nodes{}, map[*Node]string{}
	for _, n := range b.nodes.Sorted() {
		twin := *n
		above := b.nodes.Above(n.Path)
		switch {
		case above != nil && above.Kind != Dir:
			twin.Path = places[above] + n.Path[len(above.Path):]
		case n.Kind == File || n.Kind == Symlink:
			// These replace a symlink instead of following it: an image's
			// /etc/resolv.conf is often a dangling one.
			dir, _ := b.resolveIn(b.Lower, path.Dir(n.Path))
			twin.Path = path.Join(dir.path, path.Base(n.Path))
		case pathname.Within(n.Path, "/dev"):
		default:
			f, _ := b.resolveIn(b.Lower, n.Path)
			twin.Path = f.path
		}
		if twin.Path == "/" || pathname.Within(twin.Path, "/proc") {
			if n.Kind == Dir {
				continue
			}
			return fmt.Errorf("the image's symlinks lead %s to %s", n.Path, twin.Path)
		}
		places[n] = twin.Path
		if cover := fitted.Cover(twin.Path); n.Kind != Dir || cover == nil || cover.Kind == Dir && cover.Path != twin.Path {
			fitted[twin.Path] = &twin
			if twin.Path == n.Path && b.isBase(n) {
				fitted[n.Path] = n // so that isBase still knows it
			}
		}
		if n == b.workspace {
			b.workspace = &twin
		}
	}
	b.nodes = fitted

	if w := b.Spec.Workspace; w != nil && w.InImage {
		f, err := b.resolveIn(b.Lower, w.Dir)
		if err != nil || !f.info.IsDir() || f.path == "/" {
			return fmt.Errorf("workspace: the image has no directory %s", w.Dir)
		}
		n := f.node(Overlay)
		n.Source, n.Writable, n.Workspace, n.FromImage = b.Lower.Workspace+f.path, true, true, true
		b.nodes[n.Path], b.workspace = n, n
	}
	return nil
}
