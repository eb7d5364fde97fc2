package mounts

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Layers says where a session's work lies, beyond the state directory. The zero value is a
// sandbox without a past. Each directory has one subdirectory for each overlay, with a name
// such as state.WorkspaceUpper.
type Layers struct {
	// Live holds the upper directories, or is empty if the state directory does.
	Live string
	// Caches holds the upper directories of toolchain caches, or is empty if the state directory does.
	Caches string
	// Frozen holds the layers of earlier checkpoints, top first.
	Frozen []string
	// Shield says that the state directory has a layer, ShieldName, to lay directly over the
	// host's workspace.
	Shield bool
	// Private says that the home and the temporary directories are an overlay too.
	Private bool
	// Lasts says that the sandbox is for more than one command. The plan then returns a
	// handle for Refresh on each overlay of a host directory that holds work.
	Lasts bool
}

// Names in the state directory and in Layers.Live.
const (
	ShieldName = "shield"
	// WorkPrefix starts the name of each overlay's work directory, which serves one mount.
	WorkPrefix = "work-"
)

// MaxFrozen bounds Layers.Frozen, whose names have to fit in one page of mount options.
const MaxFrozen = 120

// stage returns the name in the scratch at which a directory of the host's is mounted.
func (t *Tree) stage(ctx context.Context, p *plan.Plan, n *view.Node) string {
	name := t.newName()
	mkdir(p, name, 0o755)
	t.made[name] = true
	p.Call("mount "+n.Source, unix.SYS_MOVE_MOUNT, t.hostTree(ctx, p, n), p.String(""),
		plan.Scratch.Arg(), p.String(name), plan.Int(unix.MOVE_MOUNT_F_EMPTY_PATH))
	return name
}

// stageOwn is stage for one of the library's own directories, which it mounts only once.
// Mount options then hold no path that a user chose.
func (t *Tree) stageOwn(ctx context.Context, p *plan.Plan, dir string, writable bool) string {
	if t.staged[dir] == "" {
		t.staged[dir] = t.stage(ctx, p, &view.Node{Kind: view.System, Source: dir, Mode: fs.ModeDir, Writable: writable})
	}
	return t.staged[dir]
}

// overlay mounts an overlay at a directory of the scratch, with n's source as its lowest
// layer.
func (t *Tree) overlay(ctx context.Context, p *plan.Plan, n *view.Node, at string) {
	if n.Path == "/" {
		t.mountWork(ctx, p, n, state.RootUpper, t.imageLowers(ctx, p, n), at)
		return
	}
	lower := t.stage(ctx, p, n)
	if n.Optional {
		// An optional overlay is a toolchain's cache. Its lower layer is mounted first, so
		// if the overlay fails, commands still have a read-only cache.
		p.Call("enter the scratch file system", unix.SYS_FCHDIR, plan.Scratch.Arg())
		bind(p, "mount "+n.Source, lower, at)
		dir := t.State
		if n.Cache != "" {
			dir = cmp.Or(t.Caches, dir)
		}
		t.mountLayers(ctx, p, n, dir, CacheName(n), []string{lower}, at).Tolerate(unix.EINVAL, unix.ENODEV, unix.EPERM, unix.EOPNOTSUPP)
		return
	}
	name, lowers := state.GitUpper, []string{lower}
	switch {
	case n.Workspace && t.Shield:
		name, lowers = state.WorkspaceUpper, []string{t.stageOwn(ctx, p, t.State, true) + "/" + ShieldName, lower}
	case n.Workspace:
		name = state.WorkspaceUpper
	}
	t.mountWork(ctx, p, n, name, lowers, at)
	if t.Lasts && !n.FromImage {
		label := "keep a handle on the overlay at " + n.Path
		p.Call(label, unix.SYS_FSPICK, plan.Scratch.Arg(), p.String(at), plan.Int(unix.FSPICK_CLOEXEC)).Opens(plan.C)
		p.Return(plan.C)
	}
}

// CacheName is the name of the upper directory of a toolchain's overlay.
func CacheName(n *view.Node) string { return fmt.Sprintf("cache-%.8x", sha256.Sum256([]byte(n.Path))) }

// mountWork mounts an overlay that checkpoints hold, with their layers over lowers.
func (t *Tree) mountWork(ctx context.Context, p *plan.Plan, n *view.Node, name string, lowers []string, at string) {
	var frozen []string
	if n.Path == "/" && len(t.Trust) > 0 {
		t.layTrust(p)
		frozen = append(frozen, trustLayer)
	}
	for _, dir := range t.Frozen {
		if _, err := os.Lstat(dir + "/" + name); !errors.Is(err, fs.ErrNotExist) {
			frozen = append(frozen, t.stageOwn(ctx, p, path.Dir(dir), false)+"/"+path.Base(dir)+"/"+name)
		}
	}
	t.mountLayers(ctx, p, n, cmp.Or(t.Live, t.State), name, append(frozen, lowers...), at)
	if t.Lasts {
		// An overlay that cannot fill its work directory, as on a full disk, is mounted
		// read-only without an error.
		p.Call("write to the overlay on "+n.Path+", whose disk may be full", unix.SYS_FACCESSAT, plan.Scratch.Arg(), p.String(at), plan.Int(unix.W_OK)).Tolerate(unix.EACCES)
	}
}

// mountLayers mounts an overlay whose upper layer is dir/name. The options are described in
// the kernel's Documentation/filesystems/overlayfs.rst.
func (t *Tree) mountLayers(ctx context.Context, p *plan.Plan, n *view.Node, dir, name string, lowers []string, at string) plan.Step {
	staged := t.stageOwn(ctx, p, dir, true)
	upper, work := staged+"/"+name, staged+"/"+WorkPrefix+name
	t.Uppers[n.Path] = dir + "/" + name
	if _, err := os.Lstat(t.Uppers[n.Path]); err != nil { // a cache serves all of a session's mounts
		mkdir(p, upper, n.Mode)
	}
	mkdir(p, work, 0o700)
	if n.FromImage && t.Map.Kind != ids.Single {
		// The root directory of an overlay gets its owner from the upper layer.
		uid, gid := n.UID, n.GID
		if t.Map.Kind != ids.Shifted && n.Path != "/" {
			uid, _ = t.Map.UIDs.ToInside(uid)
			gid, _ = t.Map.GIDs.ToInside(gid)
		}
		p.Call("give "+n.Path+" its owner", unix.SYS_FCHOWNAT, plan.Scratch.Arg(), p.String(upper), plan.Int(uid), plan.Int(gid))
	}
	p.Call("enter the scratch file system", unix.SYS_FCHDIR, plan.Scratch.Arg())
	// Without volatile, unmounting would sync the host's whole file system.
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,userxattr,volatile", strings.Join(lowers, ":"), upper, work)
	flags := unix.MS_NOSUID | unix.MS_NODEV
	if t.SetID && n.FromImage {
		flags = unix.MS_NODEV
	}
	return mount(p, "mount an overlay on "+n.Path, "overlay", at, "overlay", flags, options).Tagged(TagOverlay)
}

// Refresh makes an overlay forget the names that it has looked up, except those that are in
// use, so that it sees its lower layers as they are now. handle is one that a plan has
// returned. Reconfiguring any file system has that effect, and the helper cannot do it
// because Landlock forbids it.
func Refresh(handle int) error {
	if err := unix.FsconfigReconfigure(handle); err != nil {
		return fmt.Errorf("refresh an overlay: %w", err)
	}
	return nil
}
