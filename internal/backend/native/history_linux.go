package native

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
)

// reopen opens a series from a checkpoint, or from a lasting session's directory. The pool's
// sandboxes cannot serve, since they have their private directories in memory.
func (e *Engine) reopen(ctx context.Context, opened *spec.Spec, r backend.Request) (backend.Session, error) {
	var work *rootfs.Work
	s, err := e.startOver(ctx, opened, r, func() (_ *rootfs.Work, err error) {
		if r.From != nil {
			work, err = e.root.Resume(opened, r.From)
		} else {
			work, err = e.root.OpenAt(ctx, opened, r.At)
		}
		return work, err
	})
	if err != nil {
		return nil, errors.Join(err, work.Close())
	}
	return newSeries(s, opened, r), nil
}

// startOver starts a sandbox over the work that get returns. It always calls get, while the
// helper makes its namespaces.
func (e *Engine) startOver(ctx context.Context, opened *spec.Spec, r backend.Request, get func() (*rootfs.Work, error)) (*session, error) {
	helper, errStart := e.setUp.start(ctx)
	work, err := get()
	if errStart != nil {
		return nil, errors.Join(err, errStart)
	}
	if err == nil {
		err = cmp.Or(work.CheckPresent(), work.Ready())
	}
	if err != nil {
		helper.Close()
		return nil, err
	}
	s := &session{e: e, helper: helper, marks: newMarks(), files: work.NewFiles(), inSeries: true}
	s.files.Lasts = true
	if err = s.begin(ctx); err == nil {
		err = s.connect(ctx)
	}
	if err == nil {
		err = s.finishOpening(ctx, opened, r)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// next ends the present sandbox, if there is one, calls change, and starts another. The
// caller holds the whole gate. errChange is change's own error, and errStart says that the
// series is left without a sandbox.
func (h *series) next(ctx context.Context, change rootfs.Switch) (errChange, errStart error) {
	h.mu.Lock()
	old := h.current
	h.current = nil
	h.mu.Unlock()
	if old != nil {
		old.renames.Stop()
		old.files.Stop()
		old.helper.Stop()
	}
	s, errStart := h.e.startOver(ctx, h.opened, h.request, func() (*rootfs.Work, error) {
		if old != nil {
			if err := old.Close(); err != nil {
				h.e.Logger.Warn("sandbox: clean-up failed", "error", err)
			}
		}
		errChange = change(ctx)
		return h.work, nil
	})
	if errStart != nil {
		return errChange, fmt.Errorf("start the sandbox again: %w", errStart)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.current, h.files = s, s.files
	return errChange, nil
}

// alone calls do with the whole gate, and with a sandbox that is up to date.
func (h *series) alone(ctx context.Context, do func(*session) error) error {
	s, err := h.enter(ctx, wholeGate)
	if err != nil {
		return err
	}
	defer h.gate.Release(wholeGate)
	if s != nil {
		release, err := s.renames.Hold(ctx)
		if err != nil {
			return err
		}
		defer release()
	}
	switch {
	case s == nil:
		_, err = h.next(ctx, func(context.Context) error { return nil })
	case !s.files.LacksShields():
	case s.idle(ctx):
		err = h.remount(ctx, s, nil)
	default:
		err = s.files.CatchUp(ctx)
	}
	if err != nil {
		return err
	}
	return do(h.current)
}

// remount replaces an idle sandbox by one that looks at the host anew. It calls between, if
// that is not nil, while there is none.
func (h *series) remount(ctx context.Context, s *session, between func() error) error {
	freeze, err := s.files.Freeze(ctx, s.openPath)
	if err != nil {
		return err
	}
	return errors.Join(h.next(ctx, func(ctx context.Context) error {
		if err := freeze(ctx); err != nil || between == nil {
			return err
		}
		return between()
	}))
}

// hasProcesses reports whether anything but the helper may be running.
func (s *session) hasProcesses(ctx context.Context) bool {
	return !errors.Is(s.helper.SignalAll(ctx, 0), os.ErrProcessDone)
}

// idle reports whether the sandbox has nothing that would be lost with it: no process, no
// file that the caller has open, no file in /dev/shm, /run or a tmpfs, and no edit to /etc/hosts.
func (s *session) idle(ctx context.Context) bool {
	if len(s.held.List()) > 0 || s.hasProcesses(ctx) {
		return false
	}
	shared, _ := s.ReadDir(ctx, "/dev/shm")
	changed := func(n *view.Node) bool { return s.changedInMemory(ctx, n) }
	return len(shared) == 0 && !s.files.UsesRun(ctx, s.openPath) && !slices.ContainsFunc(s.files.View.Nodes, changed)
}

// changedInMemory reports whether commands may have written to a tmpfs or to a generated file.
func (s *session) changedInMemory(ctx context.Context, n *view.Node) bool {
	switch {
	case n.Size > 0:
		entries, err := s.ReadDir(ctx, n.Path)
		return err != nil || len(entries) > 0
	case n.Kind == view.File && n.Writable:
		var now bytes.Buffer
		err := s.ReadFile(ctx, n.Path, &now, int64(len(n.Content)))
		return err != nil || !bytes.Equal(now.Bytes(), n.Content)
	}
	return false
}

// paused calls do while the sandbox's processes are stopped.
func (s *session) paused(ctx context.Context, do func(inUse func() []string) error) error {
	if !s.hasProcesses(ctx) {
		return do(s.heldPaths)
	}
	processes := s.files.Processes(s.helper)
	defer processes.Pause()()
	return do(func() []string {
		return slices.Compact(slices.Sorted(slices.Values(append(processes.InUse(), s.heldPaths()...))))
	})
}

// usesIPC reports whether the sandbox has System V objects, which would be lost with it.
func (s *session) usesIPC(ctx context.Context) bool {
	// These commands fill a struct of ints, one of which counts the objects. See shmctl(2),
	// msgctl(2) and semctl(2).
	const shmInfo, msgInfo, semInfo, size = 14, 12, 19, 64
	exist := func(call uintptr, field int, args ...plan.Arg) bool {
		p := new(plan.Plan)
		p.Call("count System V objects", call, append(args, p.Output(size))...)
		reply, err := s.helper.Run(ctx, p) // which fails on a kernel that has none
		return err == nil && binary.NativeEndian.Uint32(reply.Output[4*field:]) > 0
	}
	none := plan.Int(0)
	return exist(unix.SYS_SHMCTL, 0, none, plan.Int(shmInfo)) || exist(unix.SYS_MSGCTL, 0, none, plan.Int(msgInfo)) ||
		exist(unix.SYS_SEMCTL, 7, none, none, plan.Int(semInfo))
}

func (h *series) Checkpoint(ctx context.Context) (*checkpoint.Checkpoint, error) {
	return h.checkpoint(ctx, false, func(s *session) bool { return s.idle(ctx) })
}

func (h *series) Mark(ctx context.Context) (*checkpoint.Checkpoint, error) {
	return h.checkpoint(ctx, true, func(s *session) bool {
		return !s.hasProcesses(ctx) && s.files.WorthFreezing(ctx, s.openPath) && s.idle(ctx) && !s.usesIPC(ctx)
	})
}

func (h *series) Compare(ctx context.Context, from, to *checkpoint.Checkpoint) ([]checkpoint.Difference, error) {
	if _, err := h.enter(ctx, 1); err != nil {
		return nil, err
	}
	defer h.gate.Release(1)
	return h.files.Compare(ctx, from, to)
}

// checkpoint reuses the last checkpoint's layers if nothing was written. Otherwise it freezes
// the upper directories if mayFreeze agrees, or else copies what has changed in them. often says
// that many more will follow.
func (h *series) checkpoint(ctx context.Context, often bool, mayFreeze func(*session) bool) (c *checkpoint.Checkpoint, err error) {
	err = h.alone(ctx, func(s *session) error {
		if often {
			if err := s.files.BoundPrivate(); err != nil {
				return err
			}
		}
		err := s.paused(ctx, func(func() []string) (err error) {
			if often && s.files.SlowToCheck() && s.files.Freezes() && mayFreeze(s) {
				return nil
			}
			var written bool
			if c, written, err = s.files.Reuse(ctx, s.openPath); c != nil || err != nil {
				return err
			}
			if !written || !s.files.Freezes() || !mayFreeze(s) {
				c, err = s.files.Snapshot(ctx, s.openPath)
			}
			return err
		})
		if c != nil || err != nil {
			return err
		}
		freeze, err := s.files.Freeze(ctx, s.openPath)
		if err != nil {
			return err
		}
		// The checkpoint is whole even if no sandbox starts. The next call then meets that error.
		if err, _ := h.next(ctx, freeze); err != nil {
			return err
		}
		c, err = h.work.Checkpoint(ctx)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("checkpoint: %w", errors.Join(err, c.Close()))
	}
	return c, nil
}

func (h *series) Restore(ctx context.Context, to *checkpoint.Checkpoint) error {
	s, err := h.enter(ctx, wholeGate)
	if err != nil {
		return err
	}
	defer h.gate.Release(wholeGate)
	restore, err := h.work.Restore(ctx, to, h.e.cleanups.Go)
	if err == nil {
		if s != nil {
			s.held.End(backend.ErrRestored)
			s.killAll()
		}
		err = errors.Join(h.next(ctx, restore))
	}
	if err != nil {
		return fmt.Errorf("restore: %w", err)
	}
	return nil
}

// killAll kills the sandbox's processes, and gives their commands a moment to report that.
// Otherwise they would report that the session was closed.
func (s *session) killAll() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.helper.SignalAll(ctx, syscall.SIGKILL) // the helper's end kills what this does not
	for s.running.Any() && ctx.Err() == nil {
		time.Sleep(100 * time.Microsecond)
	}
}

func (h *series) Sync(ctx context.Context) error {
	err := h.alone(ctx, func(s *session) error {
		if s.files.Copied() {
			return s.paused(ctx, func(func() []string) error { return s.files.SyncCopy(ctx) })
		}
		if !s.files.Syncs() {
			return nil
		}
		host, err := s.files.LookAgain(ctx)
		if err != nil {
			return err
		}
		defer host.Close()
		if host.Remount && s.idle(ctx) {
			if err := h.remount(ctx, s, h.work.DropShields); err != nil {
				return err
			}
			s = h.current
		}
		return s.paused(ctx, func(inUse func() []string) error {
			return errors.Join(s.files.Sync(ctx, host, s.openPath, inUse()), s.files.Synced())
		})
	})
	if err != nil {
		return fmt.Errorf("sync: %w", err)
	}
	return nil
}
