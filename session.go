package sandbox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"

	"github.com/sandbox/sandbox/internal/agent/bridge"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/network"
)

// Session is one sandbox for many commands. Its files and background processes
// stay until Close. It is safe for concurrent use.
type Session struct {
	sandbox *Sandbox
	backend backend.Session
	id      string
	live    *gateway.Live   // nil without an egress policy
	member  *network.Member // nil without a private network
	trail   *trail
	dir     string          // that of OpenAt, or empty
	life    context.Context // ends when Close begins
	end     context.CancelFunc

	// After a failure of Changes, UnignoredChanges or Save, these keep the work.
	allUnread, editsUnread, unsaved rescue

	epoch atomic.Uint64 // as in bridge.Session

	atClose  closers
	closing  sync.Once
	closeErr error
}

// Run runs a command and waits for its own process to exit. What it leaves in
// the background lives on, and that output is dropped. A timeout, a cancel or an
// out-of-memory kill ends all that the command started, and the session survives.
//
// A non-zero exit, a timeout and an out-of-memory kill are results, not errors.
// An error means that the command could not be run; a missing program matches
// [os/exec.ErrNotFound]. If it had started when the context ended, the session
// closed or a writer failed, the partial result comes with the error.
func (s *Session) Run(ctx context.Context, cmd Cmd) (*Result, error) {
	if err := cmd.check(); err != nil {
		return nil, prefix(err)
	}
	return s.run(ctx, cmd, bridge.IsLast(ctx))
}

func (s *Session) run(ctx context.Context, cmd Cmd, last bool) (*Result, error) {
	p, err := s.start(ctx, cmd, last)
	if err != nil {
		return nil, err
	}
	p.finish()
	return p.Wait()
}

// Start is [Session.Run] without the wait. The context bounds the process's life.
func (s *Session) Start(ctx context.Context, cmd Cmd) (*Process, error) {
	if err := cmd.check(); err != nil {
		return nil, prefix(err)
	}
	p, err := s.start(ctx, cmd, false)
	if err != nil {
		return nil, err
	}
	go p.finish()
	return p, nil
}

// ID returns a random, unique name for the session, as in [Event.Session]. It lasts until Close,
// across [Session.Restore] too. A fork gets a new one, and so does each [Sandbox.OpenAt] of a
// directory.
func (s *Session) ID() string { return s.id }

// newID returns 128 random bits. An ID grants nothing, so it only has to be unique.
func newID() string { return fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64()) }

// Workdir is the default working directory, as a command sees it.
func (s *Session) Workdir() string { return s.backend.Workdir() }

// Dial connects to a server inside. The network is "tcp", "tcp4", "tcp6" or
// "unix", and a TCP host is an address or "localhost".
func (s *Session) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return s.dial(ctx, network, address)
}

// Close kills every process in the sandbox and discards its private files, unless
// [Session.Keep] keeps them or the session is from [Sandbox.OpenAt]. It may be called more than once.
func (s *Session) Close() error {
	s.closing.Do(func() {
		s.end()
		s.closeErr = prefix(s.backend.Close())
		s.member.Close()
		s.atClose.run()
		s.trail.close(s.closeErr)
		s.sandbox.forget(s)
	})
	return s.closeErr
}

// closers is what else has to be freed with a session.
type closers struct {
	mu   sync.Mutex
	ran  bool
	list []func()
}

// add has run call free. After run, it calls free at once.
func (c *closers) add(free func()) {
	c.mu.Lock()
	ran := c.ran
	if !ran {
		c.list = append(c.list, free)
	}
	c.mu.Unlock()
	if ran {
		free()
	}
}

func (c *closers) run() {
	c.mu.Lock()
	list := c.list
	c.ran, c.list = true, nil
	c.mu.Unlock()
	for _, free := range list {
		free()
	}
}
