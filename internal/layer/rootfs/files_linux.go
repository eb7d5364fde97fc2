package rootfs

import (
	"cmp"
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/rootfs/workcopy"
	"github.com/sandbox/sandbox/internal/spec"
)

// Files is one sandbox's share of the layer: one mounting of a Work.
type Files struct {
	*Work
	// Lasts says that the sandbox is for more than one command. Set it before Show.
	Lasts bool
	// Warm says that the sandbox is for commands, and so gets the lasting caches. Set it before Show.
	Warm bool
	// Idle reports whether no process is running. Set it before the first command.
	Idle func() bool

	// Show sets these. Policy has the sandbox's own workspace and grants.
	Policy *view.Policy
	View   *view.View
	looked time.Time // when Look began

	tree *mounts.Tree // nil without mounts

	// Disk is empty unless WatchDisk has found something to watch.
	Disk        Watches
	scratchFull atomic.Bool // at the last CheckScratch

	masks     string     // what masksOf made of View
	latest    lookResult // see viewNow
	snapshots snapshots
	git       *changes.GitOverlay // see gitOverlay

	// shields counts the session's shields that are laid, and caughtUp those that need no new
	// sandbox. shielded says that the layer has ever had entries.
	shields, caughtUp int
	shielded          atomic.Bool

	mu       sync.Mutex
	hidden   []string // as in changes.Source; Sync adds to it
	overlays []int    // handles for mounts.Refresh
	// mountPoints are those that openMount keeps open.
	mountPoints map[string]*os.File

	recording sync.Mutex
	recorders []*changes.Recorder // as followed lists them

	stopped atomic.Bool
}

// NewFiles starts a sandbox's files. A Work has only one at a time that is not stopped.
func (w *Work) NewFiles() *Files {
	f := &Files{Work: w, mountPoints: map[string]*os.File{}}
	if w.root.mounts != nil {
		f.tree = &mounts.Tree{Host: w.root.mounts, Layers: w.layers(), Trust: w.root.hostTrust}
	}
	return f
}

// Show takes on a sight of s, and prepares what its mounts need.
func (f *Files) Show(ctx context.Context, s *spec.Spec, sight Sight) error {
	if sight.err != nil {
		return sight.err
	}
	policy, seen := sight.policy, sight.view
	f.Policy, f.View, f.looked = policy, seen, sight.began
	if f.State == "" && hasOverlay(seen) {
		if err := f.makeState(); err != nil {
			return err
		}
	}
	if f.root.copies(s) {
		if err := f.useCopy(ctx, s); err != nil {
			return err
		}
	}
	if f.tree == nil {
		return nil
	}
	f.tree.State, f.tree.Lasts, f.tree.Caches = f.State, f.Lasts, f.warmUppers()
	if f.root.config.Image != nil {
		if err := f.trustInImage(); err != nil {
			return err
		}
	}
	if f.copyOnWrite() {
		f.hidden = policy.HiddenInWorkspace(seen)
	}
	if !f.followsHost() || !f.copyOnWrite() {
		return nil
	}
	f.tree.Shield, f.masks = true, masksOf(seen)
	if err := f.layShields(ctx, false); err != nil {
		return err
	}
	f.caughtUp = f.shields
	return f.dropIdleMasks()
}

// Adopt takes over the descriptors that the steps of MountGrants have returned.
func (f *Files) Adopt(fds []int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.overlays = fds
}

// Refresh makes the overlays of the host's directories see those as they are now, except
// for the paths that a process is using. It does nothing unless Lasts is set.
func (f *Files) Refresh() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, handle := range f.overlays {
		err = cmp.Or(err, mounts.Refresh(handle))
	}
	return err
}

// Stop lets go of the sandbox's mounts. Call it before the helper is ended, which then takes
// them apart.
func (f *Files) Stop() {
	f.shielding.Lock()
	defer f.shielding.Unlock()
	f.stopped.Store(true)
	f.recording.Lock()
	f.closeRecorders()
	f.recording.Unlock()
	f.mu.Lock()
	overlays := f.overlays
	f.overlays = nil
	for _, dir := range f.mountPoints {
		_ = dir.Close() // a nil one only returns an error
	}
	clear(f.mountPoints)
	f.mu.Unlock()
	for _, handle := range overlays {
		unix.Close(handle)
	}
}

// Home is the commands' home directory, as they see it.
func (f *Files) Home() string {
	if f.tree == nil {
		return f.PrivateDir() + "/" + workcopy.Home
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
