package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/spec"
)

// Open implements backend.Engine.
func (e *Engine) Open(ctx context.Context, r backend.Request) (backend.Session, error) {
	opened := r.Into(e.Spec)
	if err := cmp.Or(opened.CheckAgainst(&e.Spec, e.PathsLater), e.setUp.admit(opened)); err != nil {
		return nil, err
	}
	hasHistory := !r.Once && e.root.HasHistory(opened)
	switch {
	case r.From == nil && r.At == "":
	case hasHistory:
		return e.reopen(ctx, opened, r)
	default:
		return nil, backend.ErrNoHistory
	}
	s, err := e.takeFor(ctx, opened, hasHistory)
	if err != nil {
		return nil, err
	}
	s.once = r.Once
	if hasHistory {
		err = s.files.Begin(opened)
	}
	if err == nil {
		err = s.finishOpening(ctx, opened, r)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	if hasHistory {
		return newSeries(s, opened, r), nil
	}
	if e.commandIsNext {
		e.cleanups.Go(func() error { e.releaseForker(); return nil }) // no other sandbox follows
	}
	return s, nil
}

// takeFor returns a prepared sandbox for Open. If it has to make one, it looks at the host's paths
// meanwhile, except for a session with history, which must first hear of other sessions' changes.
func (e *Engine) takeFor(ctx context.Context, opened *spec.Spec, hasHistory bool) (*session, error) {
	sight := e.firstSight.Swap(nil)
	if hasHistory || e.sealsEarly() {
		return e.pool.TakeOr(ctx, e.prepare)
	}
	var looking sync.WaitGroup
	s, err := e.pool.TakeOr(ctx, func(ctx context.Context) (*session, error) {
		if sight == nil {
			looking.Go(func() { sight = e.look(opened) })
		}
		return e.prepare(ctx)
	})
	looking.Wait()
	if err == nil {
		s.sight = sight
	}
	return s, err
}

func (e *Engine) look(opened *spec.Spec) *rootfs.Sight {
	if e.PathsLater {
		return new(e.root.Look(opened))
	}
	return new(e.root.LookAgain(opened))
}

// Standby makes one sandbox ready for the next Open. A microVM's guest calls it
// before a snapshot, and while it waits in the host's pool.
func (e *Engine) Standby(ctx context.Context) error {
	s, err := e.pool.TakeOr(ctx, e.prepareAndWait)
	if err != nil {
		return err
	}
	e.pool.Put(s)
	return nil
}

// Expect starts a sandbox for an Open that is about to come, unless one is waiting already. If it
// fails, that Open meets the same error.
func (e *Engine) Expect() {
	if !e.expecting.TryLock() {
		return
	}
	defer e.expecting.Unlock()
	if s, err := e.pool.TakeOr(context.Background(), e.prepare); err == nil {
		e.pool.Put(s)
	}
}

// begin starts a sandbox and queues its first stage. It does not wait for the
// helper, which works while the rest is made. Nothing here depends on the root's Survey.
func (e *Engine) begin(ctx context.Context) (*session, error) {
	helper, err := e.setUp.start(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{e: e, helper: helper, marks: newMarks(), files: e.root.NewWork().NewFiles()}
	if err := s.begin(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// prepare returns a sandbox that has all but its paths.
func (e *Engine) prepare(ctx context.Context) (*session, error) {
	s, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	return s.prepared(ctx)
}

// prepared does the rest of prepare. It closes the sandbox if that fails.
func (s *session) prepared(ctx context.Context) (*session, error) {
	err := s.files.Reserve()
	if err == nil {
		err = s.connect(ctx)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (e *Engine) prepareAndWait(ctx context.Context) (*session, error) {
	s, err := e.prepare(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.awaitSetUp(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (s *session) begin(ctx context.Context) error {
	if err := s.e.cgroup.MakeKillable(s.helper.PID()); err != nil {
		return err
	}
	return s.queue(ctx, s.steps(ctx, prepareStage, nil))
}

// connect gives the sandbox its cgroup and its gateway.
func (s *session) connect(ctx context.Context) (err error) {
	if s.cgroup, err = s.e.cgroup.NewSandbox(); err != nil {
		return err
	}
	return s.e.setUp.connect(ctx, s)
}

// sealEarly seals a sandbox that has only been prepared, if the policy has no paths.
// Paths have to wait for Open, because the host's files may change until then.
func (s *session) sealEarly(ctx context.Context) error {
	if !s.e.sealsEarly() {
		return nil
	}
	return s.seal(ctx, &s.e.Spec)
}

func (e *Engine) sealsEarly() bool { return !e.PathsLater && e.root.Fixed() }

// seal looks at the host's paths, unless Open has just done so, and queues the second stage.
func (s *session) seal(ctx context.Context, opened *spec.Spec) error {
	if s.sight == nil {
		s.sight = s.e.look(opened)
	}
	if err := s.files.Show(ctx, opened, *s.sight); err != nil {
		return err
	}
	return s.queue(ctx, s.steps(ctx, sealStage, nil))
}

// sealQueued reports whether seal has been called.
func (s *session) sealQueued() bool { return s.files.View != nil }

// reachable is what Landlock lets commands reach.
func (s *session) reachable() landlock.Files {
	return landlock.Files{Policy: s.files.Policy, View: s.files.View, Private: s.files.PrivateDir(), Cgroups: s.cgroup.Dirs()}
}

// finishOpening makes a prepared sandbox ready for its first command.
func (s *session) finishOpening(ctx context.Context, opened *spec.Spec, r backend.Request) error {
	e := s.e
	s.mu.Lock()
	s.watch = r.Watch
	s.mu.Unlock()
	s.link.Join(r.Live)
	s.files.Lasts, s.files.Warm = !s.once, true
	s.files.Idle = func() bool { return !s.hasProcesses(context.Background()) }
	if !s.sealQueued() {
		if err := s.seal(ctx, opened); err != nil {
			return err
		}
	}
	if err := s.assistRenames(); err != nil {
		return err
	}
	if err := s.assistSetID(ctx); err != nil {
		return err
	}
	if err := s.joinNetworks(ctx, r.Member); err != nil {
		return err
	}
	s.brokerSockets()
	settings := s.files.SettingsEnv()
	s.env = spec.MergeEnv(settings, e.env, s.files.ToolEnv(), withJavaOptions(e.setUp.env(s.files), settings), s.link.Env(), s.files.View.Env, opened.Env)
	if s.givenEnv = opened.Env; e.image != nil {
		s.givenEnv = slices.Concat(e.image.Env, opened.Env)
	}
	s.workdir = s.files.Workdir(r.Dir)
	if !s.once {
		if err := s.files.MarkBaseline(); err != nil {
			return err
		}
	}
	if err := s.files.WatchDisk(ctx, s.helper, s.running.Any, s.denyAll); err != nil {
		return err
	}
	if r.Denied != nil {
		s.masks.poll()
	}
	if s.once {
		return nil // the command's start is queued behind the set-up, which saves a round trip
	}
	defer e.pool.Refill()
	if err := s.awaitSetUp(ctx); err != nil {
		return err
	}
	s.adoptReturned()
	return nil
}

// withJavaOptions keeps the caller's options for the JVM, in whose variable the gateway names its
// trust store. The later of two options wins.
func withJavaOptions(gateway, settings []string) []string {
	const name = "JAVA_TOOL_OPTIONS"
	own, carried := spec.Getenv(settings, name)
	if store, set := spec.Getenv(gateway, name); carried && set {
		return spec.MergeEnv(gateway, []string{name + "=" + own + " " + store})
	}
	return gateway
}

// adoptReturned hands the files the descriptors that the last stage of the set-up has
// returned. That stage must have ended, or the helper.
func (s *session) adoptReturned() {
	if s.adopted || len(s.queued) == 0 {
		return
	}
	s.adopted = true
	reply, _ := s.queued[len(s.queued)-1].Wait(context.Background()) // a failed stage returns none
	s.files.Adopt(reply.FDs)
}

// queue sends one stage of the set-up without waiting for it. If it fails, the helper
// ends, so nothing that was queued behind it runs.
func (s *session) queue(ctx context.Context, p *plan.Plan) error {
	p.Vital()
	request, err := s.helper.Send(ctx, wire.Run, p)
	if err != nil {
		return s.blameSetUp(ctx, err)
	}
	s.queued = append(s.queued, request)
	return nil
}

// awaitSetUp waits for the queued stages, and returns their first failure.
func (s *session) awaitSetUp(ctx context.Context) error {
	for _, request := range s.queued {
		_, err := request.Wait(ctx)
		if step, ok := errors.AsType[*client.StepError](err); ok {
			return cmp.Or(s.e.setUp.diagnose(step), fmt.Errorf("set up: %w", err))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// blameSetUp returns the failure of a queued stage, if there was one, and otherwise
// err. Such a failure ends the helper, and so is the cause of any later error.
func (s *session) blameSetUp(ctx context.Context, err error) error {
	return cmp.Or(s.awaitSetUp(ctx), err)
}
