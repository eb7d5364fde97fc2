package sandbox_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/conformance"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/backend/unconfined"
	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// TestOtherBackends runs the conformance suite on two backends that New does not
// choose on Linux: the one for other systems, and the host's half of a microVM.
func TestOtherBackends(t *testing.T) {
	testenv.Heavy(t)
	t.Run("unconfined", func(t *testing.T) { conformance.Run(t, unconfinedBackend()) })
	t.Run("guest protocol", func(t *testing.T) {
		testenv.Slow(t)
		conformance.Run(t, conformance.Backend{NoHistory: true, Swap: func(sb *sandbox.Sandbox) { putProtocolIn(sb) }})
	})
	t.Run("guest protocol 1", func(t *testing.T) {
		conformance.RunFileCalls(t, conformance.Backend{EarlierGuest: true, Swap: func(sb *sandbox.Sandbox) { putProtocolIn(sb).first = true }})
	})
}

func unconfinedBackend() conformance.Backend {
	b := conformance.Unconfined()
	b.Swap = func(sb *sandbox.Sandbox) {
		sandbox.SwapEngine(sb, func(native backend.Engine, s spec.Spec) backend.Engine {
			_ = native.Close()
			return unconfined.Engine{StateDir: s.StateDir}
		})
	}
	return b
}

func newUnconfined(t *testing.T) *sandbox.Sandbox {
	return unconfinedBackend().New(t, sandbox.WithWorkspace(testbox.MakeTree(t, nil)))
}

// overProtocol puts the guest protocol between a Sandbox and its native engine,
// which then acts as the guest.
type overProtocol struct {
	backend.Engine
	refusals atomic.Int32 // how many of the next connections find no free descriptor
	first    bool         // the host speaks protocol 1, as it does until it has greeted a guest
}

func newOverProtocol(t *testing.T) (*sandbox.Sandbox, *overProtocol) {
	sb := testbox.New(t, sandbox.WithWorkspace(testbox.MakeTree(t, nil)))
	return sb, putProtocolIn(sb)
}

func putProtocolIn(sb *sandbox.Sandbox) *overProtocol {
	e := new(overProtocol)
	sandbox.SwapEngine(sb, func(native backend.Engine, _ spec.Spec) backend.Engine {
		e.Engine = native
		return e
	})
	return e
}

func (e *overProtocol) Open(ctx context.Context, r backend.Request) (backend.Session, error) {
	server, watch := new(proto.Server), r.Watch
	r.Denied = server.Denied
	inner, err := e.Engine.Open(ctx, r)
	if err != nil {
		return nil, err
	}
	server.Guest = openGuest{session: guestSession{inner}}
	client := proto.NewClient(func(context.Context) (net.Conn, error) {
		if e.refusals.Load() > 0 {
			e.refusals.Add(-1)
			return nil, syscall.EMFILE
		}
		host, guest := net.Pipe()
		go server.ServeConn(guest)
		return host, nil
	}, testbox.Patience, func(err error) error { return err })
	if !e.first {
		if err := client.Hello(ctx); err != nil {
			return nil, errors.Join(err, inner.Close())
		}
	}
	user := strconv.Itoa(cmp.Or(os.Geteuid(), 1000))
	err = client.Open(ctx, &proto.Setup{Spec: spec.Spec{User: user}}, func(io.Writer) error { return nil })
	client.Observe(watch)
	return hostSession{Client: client, Work: inner, guest: inner}, err
}

type openGuest struct {
	proto.Guest
	session guestSession
}

func (g openGuest) Open(context.Context, *proto.Setup, io.Reader) (proto.Session, error) {
	return g.session, nil
}

func (openGuest) SetClock(time.Time) error    { return nil }
func (openGuest) Reseed(*proto.Entropy) error { return nil }

type guestSession struct{ backend.Session }

func (guestSession) Export(context.Context, proto.Export, io.Writer) error {
	return errors.ErrUnsupported
}

func (guestSession) Applied(context.Context, map[string]baseline.State) error {
	return errors.ErrUnsupported
}

func (guestSession) Update(context.Context, io.Reader) error { return errors.ErrUnsupported }

// hostSession sends commands and file calls through the protocol. Changes, Save and
// Keep go straight to the native session, because the code that carries them out of
// a guest needs a real one.
type hostSession struct {
	*proto.Client
	backend.Work
	backend.NoHistory
	guest backend.Session
}

func (s hostSession) Masks(ctx context.Context) ([]view.Mask, error) { return s.guest.Masks(ctx) }

func (s hostSession) Close() error { return errors.Join(s.Client.Close(), s.guest.Close()) }

func TestGuestOutlivesAFailedConnection(t *testing.T) {
	sb, e := newOverProtocol(t)
	s := testbox.Open(t, sb)
	e.refusals.Store(1)
	if _, err := s.Stat(t.Context(), "."); !errors.Is(err, syscall.EMFILE) {
		t.Errorf("stat: %v", err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	p, _ := testbox.StartReady(ctx, t, s, sandbox.Shell(`echo ready; exec sleep 300`))
	e.refusals.Store(3)
	cancel()
	res, _ := p.Wait()
	testbox.WantEnd(t, res, sandbox.Canceled, 137)
	testbox.WantOutput(t, s, "alive", `echo alive`)

	// The guest must be told that the writer failed, or the command would write for ever.
	failing := testbox.WriterFunc(func([]byte) (int, error) {
		e.refusals.Store(3)
		return 0, io.ErrShortBuffer
	})
	err := testbox.Returns(t, func() error {
		_, err := s.Run(t.Context(), sandbox.Cmd{Args: []string{"yes"}, Stdout: failing})
		return err
	})
	if !errors.Is(err, io.ErrShortBuffer) {
		t.Errorf("a failed writer: %v", err)
	}
}
