package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/rootfs"
)

// Changes returns what has changed in a copy-on-write workspace so far. Later
// commands and Close do not alter what it returns.
//
// If it fails, other than by ctx or Close, the files are kept as by
// [Session.Keep] until a later call succeeds, and the error says where.
func (s *Session) Changes(ctx context.Context) (*rootfs.Changes, error) {
	return s.changes(ctx, false)
}

// UnignoredChanges is like [Session.Changes], but leaves out the files that git ignores, as
// [rootfs.SkipIgnored] does. It does not read those files, so build output costs it little. The
// exception is a deleted file: since it may have been moved to an ignored path, up to 10,000
// ignored files are searched for it.
func (s *Session) UnignoredChanges(ctx context.Context) (*rootfs.Changes, error) {
	return s.changes(ctx, true)
}

func (s *Session) changes(ctx context.Context, skipIgnored bool) (*rootfs.Changes, error) {
	var set *changes.Set
	err := s.call(ctx, func(ctx context.Context) (err error) {
		set, err = s.backend.Changes(ctx, skipIgnored)
		if err == nil {
			set.OnLanded(func() { s.epoch.Add(1) })
		}
		if err == nil && s.sandbox.config.Workspace.Commits {
			set.IncludeCommits()
		}
		if err == nil && s.trail != nil {
			set.OnApply(s.trail.applied)
		}
		return err
	})
	if !skipIgnored {
		err = s.allUnread.after(ctx, s, state.WorkspaceUpper, err)
	}
	// All the changes include the unignored ones, but not the other way round.
	if skipIgnored || err == nil {
		err = s.editsUnread.after(ctx, s, state.WorkspaceUpper, err)
	}
	return (*rootfs.Changes)(set), err
}

// Save writes the files of a sandbox that runs in an image to dir, which must be
// missing, or empty but for lost+found, as a new image. [rootfs.Dir] opens it again
// later. Host directories are not part of it. It writes only what has changed and links
// the rest where it can, yet the result needs nothing outside dir.
//
// Outside a microVM, a failure keeps the files as one of [Session.Changes] does.
func (s *Session) Save(ctx context.Context, dir string) (rootfs.Image, error) {
	return s.save(ctx, image.Destination{Dir: dir})
}

// SaveWith is like [Session.Save], but c is the whole configuration of the new image. To change
// only a part, start from [rootfs.Image.Config].
func (s *Session) SaveWith(ctx context.Context, dir string, c rootfs.Config) (rootfs.Image, error) {
	config := &image.Config{
		Entrypoint: c.Entrypoint, Cmd: c.Cmd, Env: c.Env, User: c.User, WorkingDir: c.WorkingDir, Ports: c.Ports,
		Labels: c.Labels, Volumes: c.Volumes, StopSignal: c.StopSignal, Shell: c.Shell, OnBuild: c.OnBuild,
		Healthcheck: (*image.Healthcheck)(c.Healthcheck),
	}
	if err := config.Check(); err != nil {
		return rootfs.Image{}, spec.Prefix(fmt.Errorf("save: %w", err))
	}
	return s.save(ctx, image.Destination{Dir: dir, Config: config})
}

func (s *Session) save(ctx context.Context, to image.Destination) (rootfs.Image, error) {
	var img image.Image
	err := s.call(ctx, func(ctx context.Context) (err error) {
		img, err = s.backend.Save(ctx, to)
		return err
	})
	if !s.sandbox.report.Layer(MicroVM).Enforced {
		err = s.unsaved.after(ctx, s, state.RootUpper, err)
	}
	return rootfs.Image(img), err
}

// Keep makes what commands write to a copy-on-write workspace, or over an image, outlast Close
// and the death of this process. It is a safety net: call Keep before the work starts. Once the
// work has been applied or saved, call release and then Close, which discards the files as usual.
// The error matches [ErrConflict] if the session has neither such a workspace nor an image.
//
// The files are in dir, beneath "workspace" and "root". Each holds only what was written, with a
// character device for each deletion, except that a workspace with [rootfs.Copy] is there in
// full. dir lies in the directory of [WithStateDir]. Unless release is called, it is the caller's
// to remove. Until Close, or the next [New] after a crash, what was written before the last
// checkpoint may lie beneath "checkpointed" instead. Each checkpoint copies there what is new. A
// session from [Sandbox.OpenAt] needs no keeping, and dir is then its own directory.
//
// A microVM's files cannot be reached once it has stopped. There Keep copies the workspace's
// changed regular files as they are now, and may return both a dir and an error that names the
// files that it could not copy.
func (s *Session) Keep(ctx context.Context) (dir string, release func(), err error) {
	err = s.call(ctx, func(ctx context.Context) (err error) {
		dir, release, err = s.backend.Keep(ctx)
		return err
	})
	return dir, release, err
}

// rescue keeps a session's work while the last call of one kind has failed.
type rescue struct {
	mu      sync.Mutex
	release func()
}

// after keeps the work if a call has failed with err, or else releases what an earlier
// failure kept. It returns the call's error, which then says where the work is. part
// is the subdirectory, of those that Keep describes, that the call concerns.
func (r *rescue) after(ctx context.Context, s *Session, part string, err error) error {
	if s.dir != "" || err != nil && (ctx.Err() != nil || errors.Is(err, ErrClosed) || errors.Is(err, ErrConflict)) {
		return err
	}
	var release func()
	if err != nil {
		var dir string
		var errKeep error
		dir, release, errKeep = s.Keep(ctx)
		if dir != "" {
			err = &spec.Kept{Err: err, Dir: state.Locate(dir, part)}
		}
		if errKeep != nil {
			err = fmt.Errorf("%w\n%s", err, errKeep.Error())
		}
		if dir == "" {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.release != nil {
		r.release()
	}
	r.release = release
	return err
}
