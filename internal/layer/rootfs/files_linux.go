package rootfs

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/disklimit"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Files is one sandbox's share of the layer.
type Files struct {
	root *Root

	// Look sets these. Policy has the sandbox's own workspace and grants.
	Policy *view.Policy
	View   *view.View

	// State is the sandbox's directory on the host's disk, or empty if it needs none.
	// It holds the upper directories of overlays, or the private directories of a
	// sandbox without mounts.
	State  string
	keeper state.Keeper
	tree   *mounts.Tree // nil without mounts

	// Disk is nil unless WatchDisk has found something to watch. Its methods work either way.
	Disk *disklimit.Watch

	looked    time.Time   // when Look began
	workspace fs.FileInfo // a copy-on-write workspace's host directory, as of then
	ledger    changes.Ledger
}

// NewFiles starts a sandbox's files. It returns a Files to Remove even with an error.
func (r *Root) NewFiles() (*Files, error) {
	f := &Files{root: r}
	if r.mounts != nil {
		f.tree = &mounts.Tree{Host: r.mounts}
	}
	if !r.needsState {
		return f, nil
	}
	return f, f.makeState()
}

func (f *Files) makeState() error {
	c := &f.root.config
	root, err := state.Open(c.Spec.StateDir)
	if err == nil {
		f.State, err = root.New()
	}
	if err == nil && c.IDs.Kind == ids.Shifted {
		uid, _ := c.IDs.UIDs.ToHost(c.UID)
		gid, _ := c.IDs.GIDs.ToHost(c.GID)
		err = os.Chown(f.State, int(uid), int(gid))
	}
	if err != nil {
		return fmt.Errorf("state directory: %w", err)
	}
	if f.tree != nil {
		f.tree.State = f.State
	}
	return nil
}

// Look works out what commands will see, from the workspace and grants of s and
// the host's files as they are now.
func (f *Files) Look(s *spec.Spec) error {
	f.looked = time.Now()
	policy := f.root.view.For(viewed(s))
	seen, err := policy.Look()
	if err != nil {
		return err
	}
	f.Policy, f.View = policy, seen
	if f.State == "" && hasOverlay(seen) {
		return f.makeState()
	}
	return nil
}

// Home is the commands' home directory, as they see it.
func (f *Files) Home() string {
	if f.tree == nil {
		return f.State + "/home"
	}
	return f.root.Home()
}

// Workdir is the default working directory, as commands see it. It is the
// workspace if there is one, or else dir, unless that is empty.
func (f *Files) Workdir(dir string) string {
	switch img := f.root.config.Image; {
	case f.View.Workspace != nil:
		return f.View.Workspace.Path
	case img != nil:
		return cmp.Or(dir, img.WorkingDir, "/")
	}
	return cmp.Or(dir, f.Home())
}

// Remove removes the state directory, unless Keep keeps it. Every process of the
// sandbox has to be dead.
func (f *Files) Remove() error {
	if f.State == "" {
		return nil
	}
	return f.keeper.Remove(f.State, f.root.config.IDs)
}
