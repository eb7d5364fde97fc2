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
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/backend/unconfined"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// The backend for other systems, and the host's half of a microVM, meet the parts
// of the conformance suite that each backend has to get right by itself.
func TestOtherBackends(t *testing.T) {
	testenv.Heavy(t)
	for name, open := range map[string]func(*testing.T) *sandbox.Sandbox{
		"unconfined": newUnconfined,
		"guest protocol": func(t *testing.T) *sandbox.Sandbox {
			sb, _ := newOverProtocol(t)
			return sb
		},
	} {
		t.Run(name, func(t *testing.T) {
			sb := open(t)
			t.Run("Close cancels what runs", func(t *testing.T) { conformClose(t, sb) })
			t.Run("interruptions", func(t *testing.T) { conformInterruptions(t, sb) })
			runConformance(t, openSession(t, sb), []conformanceCase{
				{"streams", conformStreams}, {"failing writer", conformWriter}, {"cancel", conformCancel},
				{"files", conformFiles}, {"copy in", conformCopyIn}, {"home", conformHome}, {"too long", conformTooLong},
			})
		})
	}
}

func newUnconfined(t *testing.T) *sandbox.Sandbox {
	sb := newSandbox(t, sandbox.Disabled(), sandbox.WithWorkspace(makeTree(t, nil)))
	sandbox.SwapEngine(sb, func(native backend.Engine, s spec.Spec) backend.Engine {
		_ = native.Close()
		return unconfined.Engine{StateDir: s.StateDir}
	})
	return sb
}

// overProtocol puts the guest protocol between a Sandbox and its engine, which
// then plays the guest.
type overProtocol struct {
	backend.Engine
	refusals atomic.Int32 // how many of the next connections find no free descriptor
}

func newOverProtocol(t *testing.T) (*sandbox.Sandbox, *overProtocol) {
	sb, e := newSandbox(t, sandbox.WithWorkspace(makeTree(t, nil))), new(overProtocol)
	sandbox.SwapEngine(sb, func(native backend.Engine, _ spec.Spec) backend.Engine {
		e.Engine = native
		return e
	})
	return sb, e
}

func (e *overProtocol) Open(ctx context.Context, r backend.Request) (backend.Session, error) {
	inner, err := e.Engine.Open(ctx, r)
	if err != nil {
		return nil, err
	}
	server := &proto.Server{Guest: openGuest{session: guestSession{inner}}}
	client := proto.NewClient(func(context.Context) (net.Conn, error) {
		if e.refusals.Load() > 0 {
			e.refusals.Add(-1)
			return nil, syscall.EMFILE
		}
		host, guest := net.Pipe()
		go server.ServeConn(guest)
		return host, nil
	}, patience, func(err error) error { return err })
	user := strconv.Itoa(cmp.Or(os.Geteuid(), 1000))
	err = client.Open(ctx, &proto.Setup{Spec: spec.Spec{User: user}}, func(io.Writer) error { return nil })
	return hostSession{Client: client, guest: inner}, err
}

type openGuest struct {
	proto.Guest
	session guestSession
}

func (g openGuest) Open(context.Context, *proto.Setup, io.Reader) (proto.Session, error) {
	return g.session, nil
}

func (openGuest) SetClock(time.Time) error { return nil }

type guestSession struct{ backend.Session }

func (guestSession) Export(context.Context, proto.Export, io.Writer) error {
	return errors.ErrUnsupported
}

type hostSession struct {
	*proto.Client
	backend.NoWork
	guest backend.Session
}

func (s hostSession) Close() error { return errors.Join(s.Client.Close(), s.guest.Close()) }

func TestGuestOutlivesAFailedConnection(t *testing.T) {
	sb, e := newOverProtocol(t)
	s := openSession(t, sb)
	e.refusals.Store(1)
	if _, err := s.Stat(t.Context(), "."); !errors.Is(err, syscall.EMFILE) {
		t.Errorf("stat: %v", err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	p, _ := startReady(ctx, t, s, sandbox.Shell(`echo ready; exec sleep 300`))
	e.refusals.Store(3)
	cancel()
	res, _ := p.Wait()
	wantEnd(t, res, sandbox.Canceled, 137)
	wantOutput(t, s, "alive", `echo alive`)

	// The guest has to hear of a failed writer, or the command writes for ever.
	failing := writerFunc(func([]byte) (int, error) {
		e.refusals.Store(3)
		return 0, io.ErrShortBuffer
	})
	err := returns(t, func() error {
		_, err := s.Run(t.Context(), sandbox.Cmd{Args: []string{"yes"}, Stdout: failing})
		return err
	})
	if !errors.Is(err, io.ErrShortBuffer) {
		t.Errorf("a failed writer: %v", err)
	}
}
