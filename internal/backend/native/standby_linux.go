package native

import (
	"context"

	"github.com/sandbox/sandbox/internal/spec"
)

// These two serve a microVM's guest, which sets a sandbox up before it learns
// what the sandbox will hold.

// Standby makes one sandbox ready for the next Open.
func (e *Engine) Standby(ctx context.Context) (err error) {
	s, ready := e.pool.Take()
	if !ready {
		if s, err = e.prepareAndWait(ctx); err != nil {
			return err
		}
	}
	e.pool.Put(s)
	return nil
}

// Regrant replaces the paths and variables of later sandboxes. The engine must
// have an image and no pool. No path may be writable for real, and there may be
// paths only if the engine was made with some.
func (e *Engine) Regrant(workspace *spec.Workspace, grants []spec.Grant, env []string) {
	e.Spec.Workspace, e.Spec.Grants, e.Spec.Env = workspace, grants, env
}
