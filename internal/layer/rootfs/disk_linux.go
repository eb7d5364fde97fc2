package rootfs

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/disklimit"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/proc"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Watches keeps a sandbox within its limits on disk.
type Watches []diskWatch

type diskWatch struct {
	*disklimit.Watch
	denial spec.Denial
}

// CommandStarts is as in disklimit.Watch.
func (ws Watches) CommandStarts(ctx context.Context) {
	for _, w := range ws {
		w.CommandStarts(ctx)
	}
}

// CommandEnded is as in disklimit.Watch.
func (ws Watches) CommandEnded(cpu time.Duration) {
	for _, w := range ws {
		w.CommandEnded(cpu)
	}
}

// Reserver returns disklimit.Watch.Reserve for one command, which alone hears of a refusal.
func (ws Watches) Reserver(denials *spec.Denials) func(pid, fd int, offset, length int64) unix.Errno {
	return func(pid, fd int, offset, length int64) (first unix.Errno) {
		for _, w := range ws {
			errno := w.Reserve(pid, fd, offset, length)
			if errno == unix.ENOSPC {
				denials.Add(w.denial)
			}
			first = cmp.Or(first, errno)
		}
		return first
	}
}

// Admit is as in disklimit.Watch. Its error matches ENOSPC.
func (ws Watches) Admit(path string, size int64) error {
	for _, w := range ws {
		if !w.Admit(path, size) {
			return fmt.Errorf("%w: that would pass the sandbox's limit", unix.ENOSPC)
		}
	}
	return nil
}

// Stop ends the watches.
func (ws Watches) Stop() {
	for _, w := range ws {
		w.Stop()
	}
}

// Processes returns the processes that a sandbox's helper has started.
func (f *Files) Processes(helper *client.Helper) proc.Tree {
	return proc.Tree{PID: helper.PID(), Warden: !f.root.config.Mounts, Gone: helper.Gone()}
}

// WatchDisk starts to enforce the limits on the sandbox's directories on disk, if it has
// any. running reports whether any command runs, and deny hears when a limit is reached.
// It fails if the files from before a checkpoint cannot be measured, since they count too.
func (f *Files) WatchDisk(ctx context.Context, helper *client.Helper, running func() bool, deny func(spec.Denial)) (err error) {
	c := &f.root.config
	if f.State == "" || c.Spec.Disabled {
		return nil
	}
	watch := func(limit int64, denial spec.Denial, dirs []string, covers func(string) bool, overlays ...string) {
		if limit == 0 || err != nil {
			return
		}
		var frozen func(context.Context) int64
		if frozen, err = f.frozenSize(ctx, overlays...); err != nil {
			return
		}
		f.Disk = append(f.Disk, diskWatch{denial: denial, Watch: disklimit.Start(disklimit.Sandbox{
			Limit: limit, State: f.State, Dirs: dirs, Meter: f.meter(), Covers: covers, Frozen: frozen,
			Tree: f.Processes(helper), Running: running,
			Reaped: func(ctx context.Context) (int64, error) { return reapedWrites(ctx, helper) },
			Deny:   func() { deny(denial) },
			Kill:   func() { killAll(helper) },
		})})
	}
	limit := c.Spec.DiskLimit
	if !c.Mounts {
		watch(limit+f.copySize, diskDenial(limit), []string{f.PrivateDir()}, f.InState)
		return err
	}
	if dirs := slices.AppendSeq(f.copyDirs(), maps.Values(f.tree.Uppers)); len(dirs) > 0 {
		watch(limit+f.copySize, diskDenial(limit), dirs, f.inOverlay(), state.RootUpper, state.WorkspaceUpper, state.GitUpper)
	}
	// The private directories keep the limit that they had in memory.
	if f.tree.Private {
		size, denial := f.tree.TempSize, f.scratchDenial()
		if size == 0 {
			size, denial = f.privateBound, diskDenial(f.privateBound)
		}
		watch(size, denial, []string{f.liveDir() + "/" + state.PrivateUpper}, f.inPrivate, state.PrivateUpper)
	}
	return err
}

// BoundPrivate keeps the default limit of the directories in memory once they have moved to disk,
// unless commands can fill that disk anyway.
func (f *Files) BoundPrivate() (err error) {
	if f.privateBound == 0 && !f.layered && f.Freezes() && f.View.Workspace == nil && f.root.config.Image == nil {
		f.privateBound, err = mounts.DefaultScratchSize()
	}
	return err
}

func (f *Files) meter() state.Meter {
	if c := &f.root.config; c.Mounts {
		return state.Meter{Map: c.IDs, Upper: true}
	}
	return state.Meter{Unlock: true}
}

func (f *Files) inPrivate(path string) bool {
	n := f.View.Cover(path)
	return n != nil && checkpointed(n)
}

// inOverlay returns a test of whether a path inside leads into an overlay.
func (f *Files) inOverlay() func(path string) bool {
	mounted := view.Nodes{}
	for _, n := range f.View.Nodes {
		if n.Shows() || n.Kind == view.Private {
			mounted[n.Path] = n
		}
	}
	return func(path string) bool {
		if n := mounted.Cover(path); n != nil {
			return n.Kind == view.Overlay
		}
		return f.root.config.Image != nil
	}
}

// reapedWrites returns how many bytes the helper's finished children have written.
// It asks the helper, whose own files in /proc are closed to an ordinary caller.
func reapedWrites(ctx context.Context, helper *client.Helper) (int64, error) {
	var usage unix.Rusage
	p := new(plan.Plan)
	p.Call("read the commands' usage", unix.SYS_GETRUSAGE, plan.Int(unix.RUSAGE_CHILDREN), p.Output(binary.Size(usage)))
	reply, err := helper.Run(ctx, p)
	if err != nil {
		return 0, err
	}
	_, err = binary.Decode(reply.Output, binary.NativeEndian, &usage)
	return int64(usage.Oublock) * 512, err //nolint:unconvert // its type depends on the architecture
}

// killAll stops waiting after a second, because the helper may itself be waiting for
// a child that the watch has paused. The request stays queued ahead of any later command.
func killAll(helper *client.Helper) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = helper.SignalAll(ctx, unix.SIGKILL)
}

func diskDenial(limit int64) spec.Denial {
	d := spec.Denial{Kind: spec.DeniedLimit, Name: spec.DiskLimit, Detail: fmt.Sprintf("%d MiB", limit>>20)}
	d.Advice = spec.Double(spec.RaiseDisk, limit)
	return d
}

// LimitsScratch reports whether the policy limits the private directories in memory.
func (f *Files) LimitsScratch() bool { return f.tree != nil && f.tree.TempSize != 0 }

// Fullness says whether those directories have run out of space or inodes.
type Fullness struct {
	Checked bool // they have a limit, and the rest is known
	Full    bool
	// Already says that they were full at the previous check too.
	Already bool
	Denial  spec.Denial
}

// CheckScratch is for the end of a command, since the kernel counts no such refusals.
// openPath opens a path inside with O_PATH.
func (f *Files) CheckScratch(openPath func(ctx context.Context, name string) (*os.File, error)) Fullness {
	if !f.LimitsScratch() {
		return Fullness{}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	shm, err := openPath(ctx, "/dev/shm")
	if err != nil {
		return Fullness{}
	}
	defer shm.Close()
	var scratch unix.Statfs_t
	err = unix.Fstatfs(int(shm.Fd()), &scratch)
	full := err == nil && (scratch.Bavail == 0 || scratch.Ffree == 0)
	already := f.scratchFull.Swap(full)
	d := f.scratchDenial()
	if full && scratch.Bavail > 0 {
		d.Detail += fmt.Sprintf(", which allows %d files in memory", mounts.ScratchFiles(f.tree.TempSize))
	}
	return Fullness{Checked: true, Full: full, Already: already, Denial: d}
}

// HostIsShort reports whether a host file system that commands write to has less room than their
// directories in memory, so that it may be the one that was full.
func (f *Files) HostIsShort() bool {
	dirs := []string{f.State}
	for _, n := range f.View.Nodes {
		if n.Kind == view.Bind && n.Writable {
			dirs = append(dirs, n.Source)
		}
	}
	return slices.ContainsFunc(dirs, func(dir string) bool {
		var volume unix.Statfs_t
		return unix.Statfs(dir, &volume) == nil &&
			(volume.Bavail*uint64(volume.Bsize) < uint64(f.tree.TempSize) || volume.Files > 0 && volume.Ffree == 0)
	})
}

func (f *Files) scratchDenial() spec.Denial {
	d := diskDenial(f.tree.TempSize)
	if f.root.config.Spec.Namespaces.TempSize != 0 {
		d.Advice = spec.Double(spec.RaiseTempSize, f.tree.TempSize)
	}
	return d
}
