//go:build unix

package proto

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// machine is a guest whose connections can all be reset, as by a snapshot.
type machine struct {
	guest  localGuest
	server Server
	setup  Setup

	mu    sync.Mutex
	conns []net.Conn // the guest's ends
}

func newMachine(t *testing.T) (*machine, *Client) {
	m := &machine{setup: Setup{Spec: spec.Spec{Workspace: &spec.Workspace{Dir: t.TempDir()}}}}
	m.server.Guest = &m.guest
	t.Cleanup(func() { _ = m.server.reset() })
	c := m.greet(t)
	if err := c.Open(t.Context(), &m.setup, nothing); err != nil {
		t.Fatal(err)
	}
	return m, c
}

func (m *machine) greet(t *testing.T) *Client {
	c := NewClient(overSocketPairs(func(conn net.Conn) {
		m.mu.Lock()
		m.conns = append(m.conns, conn)
		m.mu.Unlock()
		m.server.ServeConn(conn)
	}), time.Minute, asIs)
	t.Cleanup(func() { c.Close() })
	if err := c.Hello(t.Context()); err != nil {
		t.Fatal(err)
	}
	return c
}

// snapshot drops every connection, with what the guest has not read of it.
func (m *machine) snapshot() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, conn := range m.conns {
		conn.Close()
	}
	m.conns = nil
	return nil
}

func (m *machine) suspend(t *testing.T, c *Client) {
	t.Helper()
	if err := c.Suspend(m.snapshot); err != nil {
		t.Fatal(err)
	}
}

func randomBytes(size int) []byte {
	b := make([]byte, size)
	rand.Read(b)
	return b
}

func TestSnapshotWithoutSuspendEndsACommand(t *testing.T) {
	m, c := newMachine(t)
	p := start(t, c, "exec sleep 300", backend.Command{Stdout: io.Discard})
	_ = m.snapshot()
	if status, err := p.Wait(); err == nil {
		t.Errorf("%+v", status)
	}
}

func TestBusyCallsOutlastSnapshots(t *testing.T) {
	m, c := newMachine(t)
	content := randomBytes(1 << 20)
	var calls sync.WaitGroup
	enough := make(chan struct{})
	repeat := func(name string, roundTrip func(io.Writer) error) {
		calls.Go(func() {
			for {
				var got bytes.Buffer
				if err := roundTrip(&got); err != nil || !bytes.Equal(got.Bytes(), content) {
					t.Errorf("%s: %d bytes, %v", name, got.Len(), err)
					return
				}
				select {
				case <-enough:
					return
				default:
				}
			}
		})
	}
	repeat("a command", func(w io.Writer) error {
		p, err := c.Start(t.Context(), backend.Command{Args: []string{"cat"}, Stdin: bytes.NewReader(content), Stdout: w})
		if err == nil {
			_, err = p.Wait()
		}
		return err
	})
	repeat("a file", func(w io.Writer) error {
		return errors.Join(c.WriteFile(t.Context(), "f", bytes.NewReader(content), 0o600), c.ReadFile(t.Context(), "f", w, 1<<30))
	})
	server := serveOnLoopback(t, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	repeat("a connection", func(w io.Writer) error {
		conn, err := c.Dial(t.Context(), "tcp", server)
		if err != nil {
			return err
		}
		defer conn.Close()
		go func() { _, _ = conn.Write(content) }()
		_, err = io.CopyN(w, conn, int64(len(content)))
		return err
	})
	calls.Go(func() { // calls that are cancelled at any moment
		for i := 0; i < 100; i++ {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*10*time.Microsecond)
			_ = c.WriteFile(ctx, "g", bytes.NewReader(content), 0o600)
			cancel()
		}
	})
	for range 40 {
		m.suspend(t, c)
		time.Sleep(time.Millisecond)
	}
	close(enough)
	calls.Wait()
}

func serveOnLoopback(t *testing.T, serve func(net.Conn)) (address string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return l.Addr().String()
}

// Nobody reads the command's output, so both directions are full at each snapshot.
func TestBlockedStreamsOutlastSnapshots(t *testing.T) {
	m, c := newMachine(t)
	content := randomBytes(8 << 20)
	r, w := io.Pipe()
	p := start(t, c, "cat; exit 3", backend.Command{Stdin: bytes.NewReader(content), Stdout: w})
	for range 3 {
		time.Sleep(20 * time.Millisecond)
		m.suspend(t, c)
	}
	got := make([]byte, len(content))
	if _, err := io.ReadFull(r, got); err != nil || !bytes.Equal(got, content) {
		t.Errorf("the output differs: %v", err)
	}
	if status, err := p.Wait(); err != nil || status.Code != 3 {
		t.Errorf("%+v, %v", status, err)
	}
}

func TestBacklogIsBounded(t *testing.T) {
	testenv.Slow(t)
	for name, script := range map[string]string{"input": "exec sleep 300", "output": "exec cat /dev/zero"} {
		m, c := newMachine(t)
		r, w := io.Pipe()
		cmd := backend.Command{Stdout: w}
		if name == "input" {
			cmd.Stdin = zeros{}
		}
		p := start(t, c, script, cmd)
		var err error
		for i := 0; i < 5000 && err == nil; i++ {
			time.Sleep(time.Millisecond) // for the stream to fill the new connection
			err = c.Suspend(m.snapshot)
		}
		if err == nil || !strings.Contains(err.Error(), errUnread.Error()) {
			t.Errorf("%s: %v", name, err)
		}
		go func() { _, _ = io.Copy(io.Discard, r) }()
		if err := p.Signal(syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		if status, err := p.Wait(); err != nil || status.Signal != syscall.SIGTERM {
			t.Errorf("%s: %+v, %v", name, status, err)
		}
		w.Close()
	}
}

func TestFailedSuspendLeavesCommandsRunning(t *testing.T) {
	m, c := newMachine(t)
	input, feed := io.Pipe()
	var out strings.Builder
	p := start(t, c, "cat", backend.Command{Stdin: input, Stdout: &out})
	_, _ = io.WriteString(feed, "a")
	m.guest.cannotFreeze = syscall.EROFS
	if err := c.Suspend(m.snapshot); !errors.Is(err, syscall.EROFS) {
		t.Errorf("a guest that cannot freeze: %v", err)
	}
	_, _ = io.WriteString(feed, "b")
	m.guest.cannotFreeze = nil
	if err := c.Suspend(func() error { return syscall.ENOSPC }); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a full disk: %v", err)
	}
	_, _ = io.WriteString(feed, "c")
	feed.Close()
	if _, err := p.Wait(); err != nil || out.String() != "abc" {
		t.Errorf("%q, %v", out.String(), err)
	}
	if want := []string{"reseed", "freeze", "freeze", "reseed", "thaw"}; !slices.Equal(m.guest.steps, want) {
		t.Errorf("the guest did %q, want %q", m.guest.steps, want)
	}
}

// The one guest here stands for the fork, and the first client for the host that is
// then gone.
func TestAdoptedCommandsRunOn(t *testing.T) {
	m, c := newMachine(t)
	dir := m.setup.Spec.Workspace.Dir
	if err := syscall.Mkfifo(filepath.Join(dir, "go"), 0o600); err != nil {
		t.Fatal(err)
	}
	input, feed := io.Pipe()
	defer feed.Close()
	start(t, c, "cat; touch input-ended", backend.Command{Stdin: input, Stdout: io.Discard})
	start(t, c, "cat go; head -c 5000000 /dev/zero && echo wrote >go", backend.Command{Stdout: io.Discard})
	hungUp := make(chan struct{})
	conn, err := c.Dial(t.Context(), "tcp", serveOnLoopback(t, func(conn net.Conn) {
		_, _ = io.Copy(io.Discard, conn)
		close(hungUp)
	}))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = c.Suspend(func() error {
		c.Close()
		return m.snapshot()
	})

	fork := m.greet(t)
	if err := fork.Adopt(t.Context(), &m.setup, map[string][]byte{"/f": []byte("new")}, false); err != nil || fork.Workdir() != dir {
		t.Fatalf("%v, in %q", err, fork.Workdir())
	}
	if want := []string{"reseed", "freeze", "reseed", "replace map[/f:new]", "reseed", "thaw"}; !slices.Equal(m.guest.steps, want) {
		t.Errorf("the guest did %q, want %q", m.guest.steps, want)
	}
	<-hungUp
	r, w := io.Pipe()
	p := start(t, fork, ": >go; cat go; exec sleep 300", backend.Command{Stdout: w})
	if line, _ := bufio.NewReader(r).ReadString('\n'); line != "wrote\n" {
		t.Errorf("got %q", line)
	}
	m.suspend(t, fork)
	if err := p.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if status, err := p.Wait(); err != nil || status.Signal != syscall.SIGTERM {
		t.Errorf("%+v, %v", status, err)
	}
	if _, err := os.Stat(filepath.Join(dir, "input-ended")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a command saw its input end: %v", err)
	}
}

func TestCommandsAreEndedBeforeTheyThaw(t *testing.T) {
	m, _ := newMachine(t)
	m.guest.steps = nil
	if err := m.greet(t).Adopt(t.Context(), &m.setup, nil, true); err != nil {
		t.Fatal(err)
	}
	if want := []string{"reseed", "end commands", "replace map[]", "reseed", "thaw"}; !slices.Equal(m.guest.steps, want) {
		t.Errorf("the guest did %q, want %q", m.guest.steps, want)
	}
}

func TestSyncCarriesMoreThanOneRequestCan(t *testing.T) {
	m, c := newMachine(t)
	applied := map[string]baseline.State{}
	for i := range maxRequest/maxPath + 1 {
		applied[fmt.Sprintf("%0*d", maxPath, i)] = baseline.State{Mode: baseline.TypeFile, Size: int64(i), Hash: [32]byte{31: 1}}
	}
	err := c.Update(t.Context(), applied, func(w io.Writer) error {
		_, err := io.WriteString(w, "archive")
		return err
	})
	got := map[string]baseline.State{}
	for _, batch := range m.guest.applied {
		maps.Copy(got, batch)
	}
	if err != nil || !maps.Equal(got, applied) || string(m.guest.files) != "archive" {
		t.Errorf("%d of %d paths, %q, %v", len(got), len(applied), m.guest.files, err)
	}
}

func TestEarlierGuestCannotBeSuspended(t *testing.T) {
	for version := FirstVersion; version < suspendVersion; version++ {
		c := scripted(message(reply{Version: version}))
		err := errors.Join(c.Hello(t.Context()), c.Suspend(func() error { panic("a snapshot was taken") }))
		if !errors.Is(err, spec.ErrConflict) || !strings.Contains(err.Error(), "sandbox vm build") || c.Err() != nil {
			t.Errorf("protocol %d: %v, and then %v", version, err, c.Err())
		}
	}
}

func TestImpossibleCountsEndTheGuest(t *testing.T) {
	for _, sent := range [][]uint64{nil, {0}, {1 << 40}, {uint64(len(ok)), 0}} {
		c := stubborn(t, ok, ignore)
		if err := c.Hello(t.Context()); err != nil {
			t.Fatal(err)
		}
		if _, err := c.Start(t.Context(), backend.Command{Stdout: io.Discard}); err != nil {
			t.Fatal(err)
		}
		c.dial = stubborn(t, message(reply{Sent: sent}), ignore).dial
		if err := c.Suspend(func() error { return nil }); !errors.Is(err, ErrProtocol) || c.Err() == nil {
			t.Errorf("%v: %v", sent, err)
		}
	}
}

func TestLongSnapshotIsNotAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := stubborn(t, ok, ignore)
		if err := c.Hello(t.Context()); err != nil {
			t.Fatal(err)
		}
		c.deadline("do what it was asked")
		err := c.Suspend(func() error {
			time.Sleep(time.Hour)
			return nil
		})
		if err != nil || c.Err() != nil {
			t.Errorf("%v, and then %v", err, c.Err())
		}
		time.Sleep(c.patience + time.Millisecond)
		synctest.Wait()
		if c.Err() == nil {
			t.Error("the deadline was lost")
		}
	})
}
