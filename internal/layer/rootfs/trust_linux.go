package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// trustOnHost works out the host's trust stores as sandboxes will see them.
func (r *Root) trustOnHost() {
	system := view.SystemDirs()
	files := truststore.Find(truststore.Stack{""}, r.config.Roots(), false)
	closed := func(name string) bool {
		return slices.ContainsFunc(files, func(dir truststore.File) bool {
			return dir.Mode.IsDir() && dir.Mode&0o005 != 0o005 && pathname.Within(name, dir.Path)
		})
	}
	for _, f := range files {
		switch {
		case closed(f.Path):
		case slices.ContainsFunc(system, func(dir *view.Node) bool { return pathname.Within(f.Path, dir.Path) }):
			r.hostTrust = append(r.hostTrust, f)
		case pathname.Within(f.Path, truststore.SUSEDir) && !f.Mode.IsDir():
			// Sandboxes do not have this directory, to which the symlinks in /etc lead.
			r.AddFiles(map[string][]byte{f.Path: f.Content})
		}
	}
}

// trustInImage works out the trust stores of an image, as the session has changed it so far.
func (f *Files) trustInImage() error {
	c := &f.root.config
	live := filepath.Join(f.liveDir(), state.RootUpper)
	stack := f.stack(state.RootUpper)
	if slices.Contains(stack, live) {
		truststore.Strip(live) // a lasting session's last gateway is gone
	}
	if c.Roots == nil {
		return nil
	}
	f.tree.Trust = nil
	for _, file := range truststore.Find(append(stack, c.Image.Lower.Dirs...), c.Roots(), true) {
		if file.Layer != live || file.Mode.IsDir() {
			f.tree.Trust = append(f.tree.Trust, file)
			continue
		}
		// No layer can lie over the one that commands write to.
		if err := truststore.Write(live, file); err != nil && !errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("add certificates to %s: %w", file.Path, err)
		}
	}
	return nil
}
