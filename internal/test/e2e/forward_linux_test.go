package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/rootfs"
)

// The server answers only once its client has finished sending.
func init() {
	roles["shout"] = func(args []string) error {
		l, err := net.Listen(args[0], args[1])
		if err != nil {
			return err
		}
		fmt.Println("ready")
		for {
			conn, err := l.Accept()
			if err != nil {
				return err
			}
			go func() {
				defer conn.Close()
				got, _ := io.ReadAll(conn)
				_, _ = io.WriteString(conn, strings.ToUpper(string(got)))
			}()
		}
	}
}

func listenLocally(t *testing.T) (l net.Listener, port string) {
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	mustDo(t, err)
	t.Cleanup(func() { l.Close() })
	_, port, _ = net.SplitHostPort(l.Addr().String())
	return l, port
}

// forwardTo starts a Forward. It returns a function that connects to it, and one that awaits its end.
func forwardTo(ctx context.Context, t *testing.T, s *sandbox.Session, address string) (dial func() *net.TCPConn, wait func() error) {
	l, _ := listenLocally(t)
	ended := make(chan error, 1)
	go func() { ended <- s.Forward(ctx, l, address) }()
	dial = func() *net.TCPConn {
		conn, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
		mustDo(t, err)
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(testbox.Patience))
		return conn
	}
	return dial, func() error {
		err := testbox.Returns(t, func() error { return <-ended })
		if !errors.Is(l.Close(), net.ErrClosed) {
			t.Error("the listener is still open")
		}
		return err
	}
}

func wantShout(t *testing.T, conn *net.TCPConn, text string) {
	defer conn.Close()
	_, err := io.WriteString(conn, text)
	err = errors.Join(err, conn.CloseWrite())
	got, errRead := io.ReadAll(conn)
	if err := errors.Join(err, errRead); err != nil || string(got) != strings.ToUpper(text) {
		t.Errorf("sent %d bytes, and got %d: %.20q, %v", len(text), len(got), got, err)
	}
}

func TestForward(t *testing.T) {
	for name, setUp := range map[string]sandbox.Option{
		"default": sandbox.WithPool(0), "no namespaces": sandbox.Without(sandbox.Namespaces), "disabled": sandbox.Disabled(),
	} {
		t.Run(name, func(t *testing.T) {
			s := openSession(t, newSandbox(t, setUp, withSelf(), sandbox.WithWorkspace(t.TempDir(), rootfs.Copy())))
			free, port := listenLocally(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			dial, wait := forwardTo(ctx, t, s, port)
			dialSocket, waitSocket := forwardTo(t.Context(), t, s, "@shout"+port)
			mustDo(t, free.Close())
			serve := func() { testbox.StartReady(t.Context(), t, s, role("shout", "tcp", "127.0.0.1:"+port)) }

			cp, err := s.Checkpoint(t.Context())
			mustDo(t, err)
			defer cp.Close()
			early := dial()
			serve()
			wantShout(t, early, "before the server")
			mustDo(t, s.Restore(t.Context(), cp))
			serve()
			wantShout(t, dial(), strings.Repeat("large", 1<<20))

			testbox.StartReady(t.Context(), t, s, role("shout", "unix", "@shout"+port))
			wantShout(t, dialSocket(), "unix")

			idle := dial()
			wantShout(t, dial(), "so the one before was accepted")
			cancel()
			if err := wait(); !errors.Is(err, context.Canceled) {
				t.Errorf("after a cancel: %v", err)
			}
			if _, err := idle.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) {
				t.Errorf("an open connection was not reset: %v", err)
			}
			dialSocket()
			mustDo(t, s.Close())
			if err := waitSocket(); !errors.Is(err, sandbox.ErrClosed) {
				t.Errorf("after Close: %v", err)
			}
		})
	}
}

func TestForwardBoundsItsDescriptors(t *testing.T) {
	const clients, served = 300, 256
	s := openSession(t, newSandbox(t, withSelf(), sandbox.WithWorkspace(t.TempDir())))
	testbox.StartReady(t.Context(), t, s, role("shout", "unix", "app.sock"))
	dial, _ := forwardTo(t.Context(), t, s, "./app.sock")
	count := func() int {
		open, _ := os.ReadDir("/proc/self/fd")
		return len(open)
	}
	before := count()
	var conns []*net.TCPConn
	for range clients {
		conns = append(conns, dial())
	}
	const slack = 20 // for what earlier tests are still closing
	testbox.Eventually(t, "the connections are made", func() bool { return count() >= before+clients+2*served-slack })
	time.Sleep(100 * time.Millisecond)
	testbox.Eventually(t, "only the limit is served", func() bool { return count() <= before+clients+2*served+slack })
	var all sync.WaitGroup
	for i, conn := range conns {
		all.Go(func() { wantShout(t, conn, fmt.Sprint("client ", i)) })
	}
	all.Wait()
	testbox.Eventually(t, "the descriptors are closed", func() bool { return count() <= before })
}

func TestForwardRefusesAtOnce(t *testing.T) {
	s := openSession(t, newSandbox(t, sandbox.WithHostNetwork()))
	for _, address := range []string{"", "0", "65536", "http", "example.test:80", "http://localhost:80", "app.sock"} {
		if _, wait := forwardTo(t.Context(), t, s, address); wait() == nil {
			t.Errorf("%q was accepted", address)
		}
	}
	l, port := listenLocally(t)
	if err := s.Forward(t.Context(), l, port); !errors.Is(err, sandbox.ErrConflict) {
		t.Errorf("a listener that would connect to itself: %v", err)
	}
}

func TestMicroVMForward(t *testing.T) {
	s := openSession(t, newSandbox(t, microVM(t)))
	dial, wait := forwardTo(t.Context(), t, s, "80")
	startCounter(t, s)
	conn := dial()
	wantCount(t, conn, 1)
	cp := checkpointVM(t, s)
	wantCount(t, conn, 2)
	mustDo(t, s.Restore(t.Context(), cp))
	wantCount(t, dial(), 2)
	mustDo(t, s.Close())
	if err := wait(); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}
