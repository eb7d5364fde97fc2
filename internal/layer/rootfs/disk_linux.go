package rootfs

import (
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
	"github.com/sandbox/sandbox/internal/sys/state"
)

// WatchDisk starts to enforce the disk limit, if the policy has one and the sandbox
// has directories on disk. running reports whether any command runs, and deny hears
// when the limit is reached.
func (f *Files) WatchDisk(helper *client.Helper, running func() bool, deny func(spec.Denial)) {
	c := &f.root.config
	limit := c.Spec.DiskLimit
	if limit == 0 || f.State == "" || c.Spec.Disabled {
		return
	}
	watched := disklimit.Sandbox{
		Limit: limit, State: f.State,
		PID: helper.PID(), Warden: !c.Mounts, Gone: helper.Gone(), Running: running,
		Reaped: func(ctx context.Context) (int64, error) { return reapedWrites(ctx, helper) },
		Deny:   func() { deny(diskDenial(limit)) },
		Kill:   func() { killAll(helper) },
	}
	if c.Mounts {
		watched.Dirs = slices.Collect(maps.Values(f.tree.Uppers))
		watched.Meter = state.Meter{Map: c.IDs, Upper: true}
		watched.Covers = f.inOverlay()
	} else {
		watched.Dirs = []string{f.State}
		watched.Meter = state.Meter{Unlock: true}
		watched.Covers = f.InState
	}
	f.Disk = disklimit.Start(watched)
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

// CheckScratch adds a denial if the private directories in memory have run out of
// the space or the inodes that the policy allows. The kernel counts no such refusals,
// so this is called after a command has failed. openPath opens a path inside with O_PATH.
func (f *Files) CheckScratch(denials *spec.Denials, openPath func(ctx context.Context, name string) (*os.File, error)) {
	if f.tree == nil || f.tree.TempSize == 0 {
		return
	}
	limit := f.tree.TempSize
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	shm, err := openPath(ctx, "/dev/shm")
	if err != nil {
		return
	}
	defer shm.Close()
	var scratch unix.Statfs_t
	err = unix.Fstatfs(int(shm.Fd()), &scratch)
	if err != nil || scratch.Bavail > 0 && scratch.Ffree > 0 {
		return
	}
	d := diskDenial(limit)
	if scratch.Bavail > 0 {
		d.Detail += fmt.Sprintf(", which allows %d files in memory", mounts.ScratchFiles(limit))
	}
	if f.root.config.Spec.Namespaces.TempSize != 0 {
		d.Advice = spec.Double(spec.RaiseTempSize, limit)
	}
	denials.Add(d)
}
