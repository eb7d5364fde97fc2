package unconfined

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/workcopy"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// copied is a session whose workspace is a private copy.
type copied struct {
	*session
	files *workcopy.Copy

	origin checkpoint.Origin
	store  *checkpoint.Store // nil for one command
	state  string            // holds the copy, unless the store is lasting
	keeper state.Keeper
}

// openCopied also makes the session's home and temporary directories, beside the copy.
func (e Engine) openCopied(ctx context.Context, r backend.Request) (*copied, error) {
	sources, err := workcopy.Everything(r.Workspace.Dir)
	if err != nil {
		return nil, fmt.Errorf("workspace: %w", err)
	}
	c := new(copied)
	c.origin = checkpoint.Origin{Kind: checkpoint.Copy, Workspace: checkpoint.Path(sources[0].Dir)}
	if err := c.open(ctx, workcopy.Config{Sources: sources, Reach: workcopy.Unconfined, Portable: true, StateDir: e.StateDir}, r); err != nil {
		return nil, errors.Join(err, c.remove())
	}
	dir := c.files.Dir()
	c.session = newSession(filepath.Join(dir, workcopy.Home), filepath.Join(dir, workcopy.Temp), c.files.Workdir(), r.Env)
	return c, nil
}

func (c *copied) open(ctx context.Context, config workcopy.Config, r backend.Request) (err error) {
	from := r.From
	switch {
	case r.At != "":
		if err := checkpoint.CheckSessionDir(r.Into(spec.Spec{}), r.At); err != nil {
			return err
		}
		c.store, from, err = checkpoint.OpenAt(r.At, c.origin)
		defer from.Close()
	case from != nil:
		err = c.origin.Admit("the checkpoint", from.Origin)
	}
	if err == nil && r.At == "" {
		err = c.makeState(config.StateDir, r.Once)
	}
	if err != nil {
		return err
	}
	config.Store, config.Dir = c.store, c.state
	if c.files, err = workcopy.Open(ctx, config, from); err != nil {
		return err
	}
	return c.commit(c.files.Stacks())
}

func (c *copied) makeState(base string, once bool) error {
	root, err := state.Open(base)
	if err == nil {
		c.state, err = root.New()
	}
	if err == nil && !once {
		c.store, err = checkpoint.Temporary(base, ids.Map{})
	}
	return err
}

func (c *copied) commit(stacks checkpoint.Stacks) error { return c.store.Commit(c.origin, stacks) }

func (c *copied) Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error) {
	return c.files.Changes(ctx, skipIgnored)
}

func (c *copied) Keep(context.Context) (dir string, release func(), err error) {
	if _, err := c.path("."); err != nil {
		return "", nil, err
	}
	if c.store.Lasting() {
		return c.files.Dir(), func() {}, nil
	}
	return c.keeper.Keep(c.state)
}

// Checkpoint cannot pause the processes, since it does not know them all.
func (c *copied) Checkpoint(ctx context.Context) (*checkpoint.Checkpoint, error) {
	parts, err := c.files.Checkpoint(ctx, c.commit)
	if err != nil {
		return nil, fmt.Errorf("checkpoint: %w", err)
	}
	cp := checkpoint.New(c.origin, checkpoint.Stacks{checkpoint.Copies: parts}, nil)
	_ = checkpoint.Release(parts...) // cp holds them, so nothing is removed
	return cp, nil
}

func (c *copied) Mark(ctx context.Context) (*checkpoint.Checkpoint, error) { return c.Checkpoint(ctx) }

func (c *copied) Compare(ctx context.Context, from, to *checkpoint.Checkpoint) ([]checkpoint.Difference, error) {
	return workcopy.Compare(ctx, from, to)
}

func (c *copied) Restore(ctx context.Context, to *checkpoint.Checkpoint) error {
	if err := c.restore(ctx, to); err != nil {
		return fmt.Errorf("restore: %w", err)
	}
	return nil
}

func (c *copied) restore(ctx context.Context, to *checkpoint.Checkpoint) error {
	if err := c.origin.Admit("the checkpoint", to.Origin); err != nil {
		return err
	}
	c.starting.Lock()
	defer c.starting.Unlock()
	if _, err := c.path("."); err != nil {
		return err
	}
	own, err := c.store.Adopt(ctx, to)
	if err != nil {
		return err
	}
	defer own.Close()
	c.held.End(backend.ErrRestored)
	c.killAll()
	return c.files.Restore(ctx, own, nil, c.commit)
}

// killAll kills the commands' process groups, and gives them a moment to end.
func (s *session) killAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for p := range s.running {
		_ = p.kill()
	}
	// A group lives on while it has a zombie, which only the host's init can reap.
	deadline := time.Now().Add(100 * time.Millisecond)
	for p := range s.running {
		<-p.exited
		for !errors.Is(p.SignalTree(0), os.ErrProcessDone) && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
	}
}

func (c *copied) Sync(ctx context.Context) error {
	if err := c.files.Sync(ctx, nil); err != nil {
		return fmt.Errorf("sync: %w", err)
	}
	return nil
}

func (c *copied) Close() error {
	if open := c.end(); !open {
		return nil
	}
	return c.remove()
}

func (c *copied) remove() error {
	err := errors.Join(c.files.Close(), c.store.Close())
	if c.state != "" {
		err = errors.Join(err, c.keeper.Remove(c.state, ids.Map{}))
	}
	return err
}
