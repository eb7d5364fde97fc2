package rootfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/layers"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// A sandbox does not mount the shields themselves (see package checkpoint), but has one layer
// that they are copied into. So they can be added while it runs, and what its own policy
// hides can be left out.

func (f *Files) shieldDir() string { return filepath.Join(f.State, mounts.ShieldName) }

// LacksShields reports whether another session has applied changes since this sandbox last
// caught up with that.
func (f *Files) LacksShields() bool {
	return f.Syncs() && len(f.parts(checkpoint.Shields)) > f.caughtUp
}

// HasShields reports whether the session has any shield.
func (w *Work) HasShields() bool { return len(w.parts(checkpoint.Shields)) > 0 }

// layShields copies the shields that the sandbox lacks into its layer.
// mounted says that the overlay is already in use.
func (f *Files) layShields(ctx context.Context, mounted bool) error {
	if err := os.Mkdir(f.shieldDir(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := f.giveToCommands(f.shieldDir()); err != nil {
		return err
	}
	shields := f.parts(checkpoint.Shields)
	if len(shields) == f.shields {
		return nil
	}
	var dirs []string
	for _, p := range shields[f.shields:] { // the oldest lies on top
		dirs = append(dirs, filepath.Join(p.Dir, state.WorkspaceUpper))
	}
	w, source := f.View.Workspace, f.source()
	copier := layers.Copier{Map: f.root.config.IDs, Skip: func(name string, _ *unix.Stat_t) bool {
		// The host's file may be gone or changed by now, so that the view has no mask for it.
		gitSettings := strings.Contains("/"+name, "/.git/") && strings.HasPrefix(path.Base(name), "config")
		return source.Hides(name) || gitSettings || f.Policy.IsCredential(w.Source+"/"+name) && path.Dir(name) == "."
	}}
	// The workspace's own mount makes its owner's files the commands'.
	if c := &f.root.config; c.IDs.Kind == ids.Shifted {
		commands := c.commandsOwner()
		copier.Owner = func(st *unix.Stat_t) (uint32, uint32) {
			return swap(st.Uid, w.UID, commands.UID), swap(st.Gid, w.GID, commands.GID)
		}
	}
	f.shielded.Store(true)
	var err error
	if mounted {
		err = f.graft(ctx, copier, dirs)
	} else {
		err = copier.Merge(ctx, f.shieldDir(), dirs...)
	}
	if err != nil {
		return fmt.Errorf("hide what another session has applied: %w", err)
	}
	f.shields = len(shields)
	return nil
}

// graft adds layers to a shield that is in use. Each file arrives by a rename, so that no
// command reads half of one.
func (f *Files) graft(ctx context.Context, copier layers.Copier, dirs []string) error {
	draft := filepath.Join(f.State, mounts.WorkPrefix+mounts.ShieldName)
	agent := owner.New(f.root.config.IDs)
	defer agent.Close()
	var move func(name string) error
	move = func(name string) error {
		from, to := filepath.Join(draft, name), filepath.Join(f.shieldDir(), name)
		have, err := os.Lstat(to)
		if errors.Is(err, fs.ErrNotExist) {
			return agent.Rename(from, to)
		}
		// The older shield wins, except that directories are merged.
		brought, _ := os.Lstat(from)
		if err != nil || !have.IsDir() || brought == nil {
			return err
		}
		// What the newer one hides of the host's stays hidden beneath the older one's directory.
		if _, err := unix.Lgetxattr(from, owner.OpaqueAttr, nil); err == nil || !brought.IsDir() {
			if err := makeOpaque(to, have.Mode()); err != nil || !brought.IsDir() {
				return err
			}
		}
		entries, err := os.ReadDir(from)
		for _, e := range entries {
			err = errors.Join(err, move(filepath.Join(name, e.Name())))
		}
		return err
	}
	err := cmp.Or(agent.RemoveAll(draft), os.Mkdir(draft, 0o700), copier.Merge(ctx, draft, dirs...))
	if err == nil {
		err = move(".")
	}
	return errors.Join(err, agent.RemoveAll(draft))
}

func makeOpaque(dir string, mode fs.FileMode) error {
	const writable = 0o200 // which setting an attribute needs
	return cmp.Or(os.Chmod(dir, mode|writable), unix.Lsetxattr(dir, owner.OpaqueAttr, []byte("y"), 0), os.Chmod(dir, mode))
}

func swap(id, from, to uint32) uint32 {
	if id == from {
		return to
	}
	return id
}

// AddShields lays the shields that a running sandbox lacks. Directories that are in use, and
// that had no shield when they were first looked up, are not covered.
func (f *Files) AddShields(ctx context.Context) error {
	f.shielding.Lock()
	defer f.shielding.Unlock()
	if f.stopped.Load() || !f.Syncs() {
		return nil
	}
	return cmp.Or(f.layShields(ctx, true), f.updateRecorder(), f.Refresh())
}

// CatchUp is AddShields for a sandbox that LacksShields, and whose processes have to carry on.
func (f *Files) CatchUp(ctx context.Context) error {
	count := len(f.parts(checkpoint.Shields))
	if err := f.AddShields(ctx); err != nil {
		return err
	}
	f.caughtUp = count
	return nil
}

// liftShields lets a running sandbox see what others have applied.
func (f *Files) liftShields() error {
	if !f.shielded.Load() && !f.HasShields() {
		return nil
	}
	if err := cmp.Or(f.clearShield("."), f.DropShields()); err != nil {
		return err
	}
	f.shields, f.caughtUp = 0, 0
	return nil
}

// DropShields lets the session's next sandbox see what others have applied.
func (w *Work) DropShields() error { return w.head.Set(checkpoint.Shields, nil, nil) }

// clearShield empties a directory of the sandbox's shield while it is mounted. A directory
// that the host has too stays, since the overlay fails to list one that it holds and that is gone.
func (f *Files) clearShield(dir string) error {
	here := filepath.Join(f.shieldDir(), dir)
	if err := os.Chmod(here, 0o700); err != nil {
		return err
	}
	if err := unix.Lremovexattr(here, owner.OpaqueAttr); err != nil && !errors.Is(err, unix.ENODATA) {
		return err
	}
	entries, err := os.ReadDir(here)
	for _, e := range entries {
		name := path.Join(dir, e.Name())
		if hosts, errHost := os.Lstat(filepath.Join(f.View.Workspace.Source, name)); errHost == nil && hosts.IsDir() && e.IsDir() {
			err = errors.Join(err, f.clearShield(name), os.Chmod(filepath.Join(here, e.Name()), hosts.Mode()))
		} else {
			err = errors.Join(err, f.remove(filepath.Join(here, e.Name())))
		}
	}
	return err
}

// openStack reads all that lies over the host's directory in the workspace's overlay, or in
// that of its linked git directory.
func (f *Files) openStack(overlay *view.Node) (stack *layers.Stack, done func(), err error) {
	dirs := f.stack(state.GitUpper)
	if overlay.Workspace {
		dirs = append(f.stack(state.WorkspaceUpper), f.shieldDir())
	}
	agent := owner.New(f.root.config.IDs)
	stack, err = layers.Open(agent, dirs...)
	if err != nil {
		agent.Close()
		return nil, nil, err
	}
	return stack, func() { stack.Close(); agent.Close() }, nil
}

// dropIdleMasks drops the masks of those host paths that the session's layers hide with a
// file of another type. Nothing could be mounted there, and nothing needs to be.
func (f *Files) dropIdleMasks() error {
	if len(f.View.Masked) == 0 || len(f.tree.Frozen)+f.shields == 0 {
		return nil
	}
	stack, done, err := f.openStack(f.View.Workspace)
	if err != nil {
		return err
	}
	defer done()
	f.View.Nodes = slices.DeleteFunc(f.View.Nodes, func(n *view.Node) bool {
		rest, inWorkspace := pathname.Cut(n.Path, f.View.Workspace.Path)
		if !inWorkspace || n.Kind != view.Empty && n.Kind != view.File || stack.Transparent(rest[1:]) {
			return false
		}
		_, st, err := stack.Stat(rest[1:])
		return errors.Is(err, unix.ENOENT) || err == nil && (st.Mode&unix.S_IFMT == unix.S_IFDIR) != n.Mode.IsDir()
	})
	return nil
}
