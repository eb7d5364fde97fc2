package sandbox

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Checkpoint is the state of a session's files at one moment: its copy-on-write
// workspace, what it wrote over its image, its home and its temporary directories. In a
// microVM it holds the memory too. It never holds a secret or a masked file, nor what
// commands wrote straight to the host.
//
// A Checkpoint outlives its session and its Sandbox, and takes disk space until it is
// closed. It is safe for concurrent use.
type Checkpoint struct {
	state *checkpoint.Checkpoint
	image *image.Image // nil if there is none, or if the checkpoint was loaded
}

// OpenAt is like [Sandbox.Open], but the session's files live in dir and outlast it. If dir is
// missing or empty, the session is new. Otherwise it carries on with the files that it had at
// Close, or when its process died. Only the caller removes dir. Until then, oci.Prune spares the
// session's image.
//
// It is an error if the session is open elsewhere. The error matches [ErrConflict] if the
// session began with another workspace, image or user.
func (sb *Sandbox) OpenAt(ctx context.Context, dir string) (*Session, error) {
	r := sb.request(false)
	var err error
	if r.At, err = pathname.OnHost(dir); err != nil {
		return nil, prefix(fmt.Errorf("the session's directory: %w", err))
	}
	s, err := sb.open(ctx, r)
	if err != nil {
		return nil, err
	}
	if err := pinImage(sb.config.image, r.At); err != nil {
		return nil, errors.Join(prefix(err), s.Close())
	}
	return s, nil
}

// pinImage keeps img, which may be nil, for the files in dir. A built image could never be had again.
func pinImage(img *image.Image, dir string) error {
	if img == nil {
		return nil
	}
	if err := img.Pin(dir); err != nil && !errors.Is(err, syscall.EROFS) { // nobody can prune a read-only store
		return fmt.Errorf("keep the image for %s: %w", dir, err)
	}
	return nil
}

// Resume opens a fork: a new session that starts with a checkpoint's files. Forks see nothing of
// each other. A fork's [Session.Changes] lists all that has changed since the original session
// opened, including the changes from before the checkpoint.
//
// The fork has this Sandbox's policy, which may be wider or narrower than the one that the
// checkpoint was taken under. The error matches [ErrConflict] if the workspace, the image
// or the user differs.
//
// In a microVM the fork wakes with the checkpoint's processes running, so only the egress
// policy and settings that the guest never sees may differ.
func (sb *Sandbox) Resume(ctx context.Context, cp *Checkpoint) (s *Session, err error) {
	err = cp.use(func(from *checkpoint.Checkpoint) (err error) {
		r := sb.request(false)
		r.From = from
		s, err = sb.open(ctx, r)
		return err
	})
	return s, err
}

func (sb *Sandbox) request(once bool) backend.Request {
	return backend.RequestFor(&sb.config.Spec, once)
}

// Checkpoint records the session's files as they are now. Its cost depends on how much has
// changed since the last one, and it takes no disk space if nothing has. On Linux, running
// processes are paused for that time, and then carry on. Close the checkpoint when it is no
// longer needed.
//
// The error matches [ErrConflict] if commands write to the workspace directly and there
// is no image, since Restore could then undo nothing of their work.
func (s *Session) Checkpoint(ctx context.Context) (*Checkpoint, error) {
	cp, start := &Checkpoint{image: s.sandbox.config.image}, time.Now()
	err := s.call(ctx, func(ctx context.Context) (err error) {
		cp.state, err = s.backend.Checkpoint(ctx)
		return err
	})
	s.trail.called(ctx, EventCheckpoint, start, err)
	if err != nil {
		return nil, err
	}
	return cp, nil
}

// Restore ends the session's processes, and replaces its files with a checkpoint's. The
// checkpoint may be newer than the one last restored, or come from another session under the
// conditions of [Sandbox.Resume]. Restore does not undo rootfs.Changes.Apply, or a write to a
// path that is granted with [WithReadWrite].
//
// In a microVM the checkpoint's own processes then run again.
func (s *Session) Restore(ctx context.Context, cp *Checkpoint) error {
	err := s.restore(ctx, cp)
	if err == nil {
		s.epoch.Add(1)
	}
	return err
}

func (s *Session) restore(ctx context.Context, cp *Checkpoint) error {
	start := time.Now()
	err := cp.use(func(to *checkpoint.Checkpoint) error {
		return s.call(ctx, func(ctx context.Context) error { return s.backend.Restore(ctx, to) })
	})
	s.trail.called(ctx, EventRestore, start, err)
	return err
}

// Sync brings the host's changes to a copy-on-write workspace into the session. Call it before
// each command if a person may be editing too. A file that both sides have changed stays as the
// session has it, for rootfs.Changes.Apply to merge or refuse. Running processes carry on.
//
// Sync never writes to the host. It does nothing if there is no such workspace.
func (s *Session) Sync(ctx context.Context) error { return s.call(ctx, s.backend.Sync) }

// Save copies the checkpoint to dir, which must be missing or empty, for [LoadCheckpoint]. The
// copy needs the same workspace and image as the original, so oci.Prune spares that image while
// dir exists. It does not if the checkpoint itself came from LoadCheckpoint.
//
// If a session is open at D by [Sandbox.OpenAt], saving one of its checkpoints to
// D/checkpoints/NAME copies nothing, and shares the session's files instead.
func (cp *Checkpoint) Save(ctx context.Context, dir string) error {
	return cp.use(func(state *checkpoint.Checkpoint) error {
		dir, err := pathname.OnHost(dir)
		if err == nil {
			err = state.Save(ctx, dir)
		}
		if err == nil {
			err = pinImage(cp.image, dir)
		}
		return prefix(err)
	})
}

// LoadCheckpoint opens what [Checkpoint.Save] wrote, and checks it for damage. It uses the
// files in place, so dir must stay until the Checkpoint and its forks are closed.
func LoadCheckpoint(dir string) (*Checkpoint, error) {
	dir, err := pathname.OnHost(dir)
	if err != nil {
		return nil, prefix(fmt.Errorf("the checkpoint's directory: %w", err))
	}
	state, err := checkpoint.Load(dir)
	if err != nil {
		return nil, prefix(err)
	}
	return &Checkpoint{state: state}, nil
}

// Close frees the disk space that only this checkpoint needs. Its forks and saved copies
// are not affected. It may be called more than once.
func (cp *Checkpoint) Close() error {
	if cp == nil {
		return nil
	}
	return prefix(cp.state.Close())
}

// use calls do with a state that stays whole even if cp is closed meanwhile.
func (cp *Checkpoint) use(do func(*checkpoint.Checkpoint) error) error {
	if cp == nil || cp.state == nil {
		return prefix(errors.New("no checkpoint: get one from Session.Checkpoint or LoadCheckpoint"))
	}
	state, err := cp.state.Clone()
	if err != nil {
		return prefix(err)
	}
	defer state.Close()
	if err := state.CheckPresent(); err != nil {
		return prefix(err)
	}
	return do(state)
}
