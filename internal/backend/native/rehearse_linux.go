package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/layer/namespaces"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/host"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// This file shows that a command can start, before New promises it.

// checkHelper says why no helper could work here, or is nil.
func checkHelper() error {
	if err := client.Usable(); err != nil {
		return &spec.UnsupportedError{Cause: fmt.Errorf("helper: %w", err), Remedy: "run the sandbox command as a program of its own"}
	}
	if missing := client.MissingCalls(); len(missing) > 0 {
		return noCommands(host.Observe(), fmt.Errorf("it needs %s", strings.Join(missing, ", ")))
	}
	return nil
}

// noCommands is the error of a host on which no sandbox can run a command, whichever
// layers it has.
func noCommands(f host.Facts, cause error) error {
	culprit, remedy := "on "+f.KernelName(), f.NewerKernel()
	switch {
	case f.Kernel == host.GVisor || f.Kernel == host.WSL1 || f.OlderThan(5, 6):
	case f.Filtered:
		culprit, remedy = "under the seccomp filter that "+f.Place()+" puts on this program", "allow that in the filter"
		if f.InContainer() {
			remedy = "update the container engine, or allow that in its seccomp profile"
		}
	default:
		culprit, remedy = "on "+f.String(), "lift that restriction"
	}
	return &spec.UnsupportedError{
		Cause:  fmt.Errorf("no sandbox can run a command %s: %w", culprit, cause),
		Remedy: fmt.Sprintf("%s, or pass %s to run commands unconfined", remedy, spec.Disabled),
	}
}

// rehearsal is a kind of start. Those of one kind make the same system calls.
type rehearsal struct {
	inForce  spec.InForce
	ids      ids.Kind
	disabled bool
	uid      int // the caller's
}

var rehearsed sync.Map // of rehearsal

// rehearse takes a process through every step of a command's start, unless this
// process has already seen its kind work. The sandbox stays unused, since nothing is
// executed, and waits in the pool for the first Open.
func (e *Engine) rehearse(ctx context.Context) error {
	kind := rehearsal{e.inForce, e.user.IDs.Kind, e.Spec.Disabled, os.Geteuid()}
	// Without namespaces nothing has been tried yet, and Disabled has a fallback to choose.
	redundant := e.Spec.Guest || e.inForce.Namespaces && e.commandIsNext
	if _, done := rehearsed.Load(kind); done || redundant {
		return nil
	}
	s, err := e.pool.TakeOr(ctx, e.prepare)
	if err == nil {
		if err = s.rehearse(ctx); err != nil {
			_ = s.Close()
		}
	}
	if err != nil {
		err = e.blameStart(ctx, err)
		if e.probing && !errors.Is(err, spec.ErrUnsupported) {
			return nil // such as a full state directory, which is no layer's fault
		}
		return err
	}
	rehearsed.Store(kind, true)
	e.pool.Put(s)
	return nil
}

// rehearse starts a command whose name is empty, so that the last step, execve, fails with ENOENT.
func (s *session) rehearse(ctx context.Context) (err error) {
	// A policy's own profile might not let the process exit.
	s.filter = s.e.filter
	if own := s.e.Spec.Seccomp.Data(); own.Custom != nil || len(own.Changes) > 0 {
		if s.filter, err = seccomp.NewFilter(new(spec.Spec), s.e.inForce, seccomp.Options{}); err != nil {
			return err
		}
	}
	p := &process{Command: backend.Command{Args: []string{""}, Dir: "/"}, s: s, user: s.e.user, mark: s.marks.of(1)}
	if !s.sealQueued() {
		if _, err := s.helper.Run(ctx, s.sealCalls()); err != nil {
			return s.blameSetUp(ctx, err)
		}
	}
	steps := s.steps(ctx, spawnStage, p)
	defer p.stdout.Close()
	_, err = s.helper.Do(ctx, wire.Spawn, steps)
	if step, ok := errors.AsType[*client.StepError](err); ok && step.Tag == tagExec && step.Errno == unix.ENOENT {
		return nil
	}
	return s.blameSetUp(ctx, err)
}

// sealCalls tries the calls that only the seal stage makes, which has to wait for
// Open. Their arguments are invalid, so they change nothing.
func (s *session) sealCalls() *plan.Plan {
	p := new(plan.Plan)
	if s.e.inForce.Namespaces {
		p.Call("detach a mount", unix.SYS_UMOUNT2, p.String(""), plan.Int(unix.MNT_DETACH)).Tolerate(unix.ENOENT)
	}
	if s.e.inForce.Landlock.On() {
		p.Call("enforce Landlock", unix.SYS_LANDLOCK_RESTRICT_SELF, plan.Int(-1)).Tolerate(unix.EBADF)
	}
	return p
}

// blameStart turns the failure of a trial into an UnsupportedError, if the host is to blame.
func (e *Engine) blameStart(ctx context.Context, err error) error {
	if errors.Is(err, spec.ErrUnsupported) || ctx.Err() != nil {
		return err
	}
	f, refused := host.Observe(), isRefusal(err)
	// A helper may also end for lack of memory or threads, which can pass.
	suspect := errors.Is(err, client.ErrHelperGone) && (f.Filtered || f.Kernel == host.GVisor)
	switch {
	case !refused && !suspect:
		return err
	case !e.inForce.Namespaces:
		return noCommands(f, err)
	case refused:
		return namespaces.Unsupported(err)
	}
	return cmp.Or(e.checkWithoutNamespaces(ctx), err)
}

// checkWithoutNamespaces returns the error of noCommands, if the host has that
// trouble too. To blame namespaces would then send the user to a remedy that fails.
func (e *Engine) checkWithoutNamespaces(ctx context.Context) error {
	s := spec.Spec{Off: append(slices.Clone(e.Spec.Off), spec.Namespaces), Optional: spec.Layers(), StateDir: e.Spec.StateDir}
	other, err := New(ctx, Config{Config: backend.Config{Spec: s}})
	if err == nil {
		_ = other.Close()
	}
	if spec.Lacks(err, "") {
		return err
	}
	return nil
}

// isRefusal reports whether the host will fail in this way every time.
func isRefusal(err error) bool {
	if step, ok := errors.AsType[*client.StepError](err); ok {
		// EINTR says that the process was killed at this step, as a filter may do.
		return slices.Contains([]unix.Errno{unix.ENOSYS, unix.EPERM, unix.EINVAL, unix.EOPNOTSUPP, unix.EINTR}, step.Errno)
	}
	if errors.Is(err, client.ErrStart) && (errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.EINVAL)) {
		return true
	}
	return errors.Is(err, unix.ENOSYS) || errors.Is(err, client.ErrForbiddenCall)
}
