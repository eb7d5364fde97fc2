package native

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sandbox/sandbox/internal/layer/namespaces"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// compileIsolated compiles the set-up with namespaces. A root caller's commands get unused ids
// and idmapped mounts where the host offers those. Otherwise they borrow the ids of the grants' owner.
func (e *Engine) compileIsolated(ctx context.Context) error {
	if e.Image != nil && !state.HoldsUppers(e.Spec.StateDir) {
		return rootfs.NoUppers("an image", &e.Spec)
	}
	if os.Geteuid() != 0 {
		return e.compileAs(ctx, nil)
	}
	if err := namespaces.CheckRoot(); err != nil {
		return err
	}
	errBorrow := namespaces.CheckBorrowing(e.Image != nil)
	if namespaces.CanIDMap() || errBorrow != nil {
		err := e.compileAs(ctx, nil)
		if !errors.Is(err, mounts.ErrNoIDMap) {
			return err
		}
		if errBorrow != nil {
			return errBorrow
		}
		e.discard()
	}
	err := e.compileAs(ctx, new(rootfs.OwnerToBorrow(&e.Spec)))
	if spec.Lacks(err, spec.Namespaces) && !ids.Root() {
		// The root of a user namespace is an ordinary user of the host, so it can still lend its
		// own id and nothing else. The report says what that opens.
		e.discard()
		return e.compileAs(ctx, nil)
	}
	return err
}

// compileAs compiles the set-up with namespaces for commands that borrow an owner's ids, or for
// those that do not if owner is nil.
func (e *Engine) compileAs(ctx context.Context, owner *ids.Owner) (err error) {
	e.borrowed = owner
	if e.Image != nil {
		if e.image != nil {
			e.image.Release()
		}
		if e.image, err = e.Image.AcquireAs(ctx, e.Spec.User, owner); err != nil {
			return fmt.Errorf("image: %w", err)
		}
		if w := e.Spec.Workspace; w != nil && w.InImage {
			if err := e.image.GatherWorkspace(ctx, w.Dir); err != nil {
				return fmt.Errorf("workspace: %w", err)
			}
		}
	}
	return e.compile(ctx, true)
}
