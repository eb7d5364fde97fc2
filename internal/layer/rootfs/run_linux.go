package rootfs

import (
	"context"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// UsesRun reports whether commands have left anything in a private /run, which a new sandbox
// would lack. No process may be running.
func (f *Files) UsesRun(ctx context.Context, open Opener) bool {
	if n := f.View.Cover(view.RunDir); n == nil || n.Kind != view.Private {
		return false
	}
	dir, err := open(ctx, view.RunDir)
	if err != nil {
		return true
	}
	defer dir.Close()
	nodes := slices.Concat(f.Policy.Base(), f.View.Nodes)
	return fs.WalkDir(os.DirFS(fdPath(dir)), ".", func(name string, entry fs.DirEntry, err error) error {
		name = path.Join(view.RunDir, name)
		switch {
		case err != nil || name == view.RunDir:
			return err
		case f.View.Cover(name).Path != view.RunDir: // a mount, or a symlink of the view's
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		case slices.Contains(view.RunDirs(), name), name == view.UserRunDir(f.root.config.UID),
			slices.ContainsFunc(nodes, func(n *view.Node) bool { return pathname.Within(n.Path, name) }):
			return nil
		}
		return fs.ErrExist
	}) != nil
}
