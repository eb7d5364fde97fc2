package sandbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/unconfined"
	"github.com/sandbox/sandbox/internal/layer/network"
)

// Sandbox is a compiled policy, from which any number of isolated sandboxes are
// made. It is safe for concurrent use.
type Sandbox struct {
	config *config
	engine backend.Engine
	report Report
	layers []Layer // those that are enforced

	audience  *audience
	enrolment *network.Enrolment

	// Wrap uses one of these two.
	standIns standIns
	direct   unconfined.Wrapper

	mu       sync.Mutex
	closed   bool
	sessions map[*Session]struct{}
	busy     sync.WaitGroup // sessions that are opening or open
	closing  sync.Once
	closeErr error
}

// New checks a policy, and proves that this host can enforce it and start a
// command. Probes are shared by the process, so a New for each task is cheap.
// Paths are bound anew whenever a sandbox opens.
//
// The error matches [ErrUnsupported] when the host lacks a layer, and
// [ErrConflict] when the options cannot all hold.
func New(opts ...Option) (*Sandbox, error) { return NewContext(context.Background(), opts...) }

// NewContext is [New] that can be cancelled, which matters when it has to copy an
// image or boot a microVM. The context bounds only this call.
func NewContext(ctx context.Context, opts ...Option) (*Sandbox, error) {
	if err := ctx.Err(); err != nil {
		return nil, prefix(err)
	}
	c, err := configure(opts)
	if err != nil {
		return nil, prefix(err)
	}
	e, err := newEngine(ctx, c)
	if err != nil {
		return nil, prefix(err)
	}
	sb := &Sandbox{config: c, engine: e, report: newReport(c, e.Report()), sessions: map[*Session]struct{}{}}
	if sb.audience, err = newAudience(c, sb.report); err != nil {
		return nil, prefix(errors.Join(err, e.Close()))
	}
	if sb.enrolment, err = network.Enrol(c.networks); err != nil {
		return nil, errors.Join(prefix(err), sb.Close())
	}
	for _, l := range sb.report.Layers {
		if l.Enforced {
			sb.layers = append(sb.layers, l.Layer)
		} else if l.Cause != "" {
			c.logger.Warn("sandbox: optional layer left out", "layer", l.Layer, "cause", l.Cause, "remedy", l.Remedy)
		}
	}
	return sb, nil
}

// Run runs one command in a fresh sandbox, and returns once every process in it
// is dead. Copy-on-write changes are thrown away. The error is as in
// [Session.Run].
func (sb *Sandbox) Run(ctx context.Context, cmd Cmd) (*Result, error) {
	if err := cmd.check(); err != nil {
		return nil, prefix(err)
	}
	const once, last = true, true // as in backend.Request and backend.Command
	s, err := sb.open(ctx, sb.request(once))
	if err != nil {
		return nil, err
	}
	defer s.Close() // what fails to be cleaned up is logged, and swept later
	return s.run(ctx, cmd, last)
}

// Open returns a fresh sandbox for many commands. The context bounds only the
// opening.
func (sb *Sandbox) Open(ctx context.Context) (*Session, error) {
	return sb.open(ctx, sb.request(false))
}

func (sb *Sandbox) open(ctx context.Context, r backend.Request) (*Session, error) {
	if err := ctx.Err(); err != nil {
		return nil, prefix(err)
	}
	sb.mu.Lock()
	if sb.closed {
		sb.mu.Unlock()
		return nil, prefix(ErrClosed)
	}
	sb.busy.Add(1)
	sb.mu.Unlock()

	s := &Session{sandbox: sb, id: newID(), dir: r.At}
	s.life, s.end = context.WithCancel(context.Background())
	s.trail = sb.audience.open(ctx, s.id)
	r.Watch = s.watch()
	var err error
	if s.member, err = sb.enrolment.Open(); err == nil {
		r.Member = s.member
		s.backend, err = sb.engine.Open(ctx, r)
	}
	if err != nil {
		s.member.Close()
		s.end()
		s.trail.close(prefix(err))
		sb.busy.Done()
		return nil, prefix(err)
	}
	sb.mu.Lock()
	sb.sessions[s] = struct{}{}
	closed := sb.closed
	sb.mu.Unlock()
	if closed {
		_ = s.Close()
		return nil, prefix(ErrClosed)
	}
	return s, nil
}

func (sb *Sandbox) forget(s *Session) {
	sb.mu.Lock()
	delete(sb.sessions, s)
	sb.mu.Unlock()
	sb.busy.Done()
}

// Close ends every command and session, and waits until nothing of them is
// left. It may be called more than once.
func (sb *Sandbox) Close() error {
	sb.closing.Do(func() {
		sb.mu.Lock()
		sb.closed = true
		sessions := slices.Collect(maps.Keys(sb.sessions))
		sb.mu.Unlock()

		errs := make([]error, len(sessions))
		var closing sync.WaitGroup
		for i, s := range sessions {
			closing.Go(func() { errs[i] = s.Close() })
		}
		closing.Wait()
		sb.standIns.close()
		sb.busy.Wait()
		sb.enrolment.Close()
		sb.closeErr = errors.Join(append(errs, prefix(sb.engine.Close()), prefix(sb.direct.Close()), prefix(sb.audience.close()))...)
	})
	return sb.closeErr
}
