package rootfs

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/layers"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
)

// This file decides how little a checkpoint can get away with: nothing at all, a copy of a few
// files, or a new sandbox.

// Reuse returns a checkpoint that adds nothing to the last one, or nil if something has changed.
// written says that files have, and not only the baseline. The caller has paused the sandbox's
// processes.
func (f *Files) Reuse(ctx context.Context, open Opener) (c *checkpoint.Checkpoint, written bool, err error) {
	if !f.Freezes() || f.Record(ctx) != nil { // whatever takes the checkpoint then reports the failure
		return nil, true, nil
	}
	seen, err := f.snapshotUppers(ctx, "", open, nil)
	if err != nil {
		return nil, true, ctx.Err()
	}
	f.snapshots.seen = seen
	base, held := f.ledger.Baseline, f.frozenRevision
	if len(f.snapshots.parts) > 0 {
		held = f.snapshots.revision
	}
	if base.Revision() != held || f.showsAny(base, f.snapshots.hidden) {
		return nil, false, nil
	}
	c, err = f.checkpointOf(ctx, slices.Concat(f.parts(checkpoint.Layers), f.snapshots.parts), base)
	return c, false, err
}

// light is the most disk space of one directory that is cheaper to copy, and to check again at
// each checkpoint, than to freeze.
const light = 256 << 10

// SlowToCheck reports whether the home is in memory although it has the toolchains' files, which
// Reuse has to read each time. A limit on its size is more exact in memory, and so is worth that.
func (f *Files) SlowToCheck() bool {
	return !f.layered && f.Syncs() && f.Policy.Spec.Toolchains && !f.LimitsScratch()
}

// WorthFreezing reports whether commands have written too much for a Snapshot, and could not
// tell a new sandbox from this one by its files. No process may be running.
func (f *Files) WorthFreezing(ctx context.Context, open Opener) bool {
	tops := map[string]*view.Node{}
	for _, name := range f.uppers() {
		tops[filepath.Join(f.liveDir(), name)] = nil
	}
	for _, n := range f.View.Nodes {
		if _, taken := tops[f.tree.Uppers[n.Path]]; taken && n.Kind == view.Overlay {
			tops[f.tree.Uppers[n.Path]] = n
		}
	}
	for _, n := range f.inMemory() {
		if dir, err := f.openMount(ctx, open, n.Path); err == nil {
			defer dir.Close()
			tops[fdPath(dir)] = nil
		}
	}
	heavy, m := f.SlowToCheck(), f.root.config.IDs
	for dir := range tops {
		heavy = heavy || !layers.Smaller(ctx, dir, m, light)
	}
	if !heavy {
		return false
	}
	for dir, n := range tops {
		// A frozen file loses its other names when it is written to, and no layer holds the
		// mode of an overlay's top directory.
		if info, err := os.Stat(dir); err == nil && (n != nil && info.Mode().Perm() != n.Mode.Perm() || layers.HasHardLinks(ctx, dir, m)) {
			return false
		}
	}
	return true
}

// openMount opens a mount point inside with O_PATH. It keeps a descriptor until Stop, since
// open costs a process.
func (f *Files) openMount(ctx context.Context, open Opener, name string) (*os.File, error) {
	f.mu.Lock()
	kept := f.mountPoints[name]
	if kept != nil {
		defer f.mu.Unlock()
		return duplicate(kept)
	}
	f.mu.Unlock()
	dir, err := open(ctx, name)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.stopped.Load() && f.mountPoints[name] == nil {
		f.mountPoints[name], _ = duplicate(dir) // or else the next call opens it again
	}
	return dir, nil
}

func duplicate(file *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}
