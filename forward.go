package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/relay"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

const (
	// maxForwarded bounds the connections of one Forward, which have two descriptors each.
	maxForwarded = 256
	// serverPatience is how long a connection waits for the server inside to listen.
	serverPatience = 10 * time.Second
	// drainPatience is how long a client gets, after Close, for what the server had sent.
	drainPatience = 2 * time.Second
)

// Forward connects each client of a listener to a server inside. The address is a TCP port, as
// in "8080" or "localhost:8080", or else a Unix socket, whose name has a "/" or starts with "@".
// It needs no egress policy, and carries on across Checkpoint, Restore and Sync.
//
// A client waits up to ten seconds for the server to listen, and is then reset. Forward serves
// 256 clients at a time, and leaves further ones in the listener's queue.
//
// Forward returns when ctx ends, the session closes or the listener fails, with an error that
// says which. It has then closed the listener and every connection.
//
// A sandbox without a network namespace has its ports on the host already. There the error
// matches [ErrConflict] if the listener has the server's own port.
func (s *Session) Forward(ctx context.Context, listener net.Listener, address string) error {
	if listener == nil {
		return prefix(errors.New("Forward: the listener is nil"))
	}
	defer listener.Close()
	f := &forwarder{session: s}
	if err := f.aim(address, listener.Addr()); err != nil {
		return prefix(fmt.Errorf("Forward: %w", err))
	}
	return s.call(ctx, func(open context.Context) error {
		defer context.AfterFunc(open, func() { _ = listener.Close() })()
		var abort context.CancelFunc
		f.relaying, abort = context.WithCancel(ctx)
		defer abort()
		err := f.accept(open, listener)
		// A server may answer and exit, and its session close, before the answer has been passed on.
		if s.life.Err() != nil {
			defer time.AfterFunc(drainPatience, abort).Stop()
		} else {
			abort()
		}
		f.clients.Wait()
		return fmt.Errorf("Forward: %w", err)
	})
}

// forwarder is one call of Forward.
type forwarder struct {
	session          *Session
	network, address string
	relaying         context.Context // its end resets every connection
	clients          sync.WaitGroup
}

// aim checks the server's address, so that a mistake does not wait for the first client.
func (f *forwarder) aim(address string, from net.Addr) error {
	if strings.HasPrefix(address, "@") || strings.Contains(address, "/") && !strings.Contains(address, "://") {
		f.network, f.address = "unix", address
		return nil
	}
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		host, portText = "", address
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 || host != "" && host != "localhost" && net.ParseIP(host) == nil {
		return fmt.Errorf(`%.200q is not a port, as in "8080" or "localhost:8080", or a socket's path, as in "./app.sock"`, address)
	}
	if host == "" {
		host = "localhost"
	}
	f.network, f.address = "tcp", net.JoinHostPort(host, portText)
	sb := f.session.sandbox
	ownNetwork := sb.report.Layer(MicroVM).Enforced || sb.report.Layer(Namespaces).Enforced && !sb.config.HostNetwork
	if at, ok := from.(*net.TCPAddr); ok && !ownNetwork && at.Port == int(port) {
		return spec.Conflict(fmt.Sprintf("the sandbox is on the host's network, so the listener has taken port %d from the server; "+
			"connect to that port directly, or listen on another", port))
	}
	return nil
}

func (f *forwarder) accept(open context.Context, listener net.Listener) error {
	slots := make(chan struct{}, maxForwarded)
	for {
		select {
		case slots <- struct{}{}:
		case <-open.Done():
			return open.Err()
		}
		var client net.Conn
		err := shortage.Persist(open, func() (err error) {
			client, err = listener.Accept()
			return err
		})
		if err != nil {
			return err
		}
		f.clients.Go(func() {
			defer func() { <-slots }()
			f.serve(client)
		})
	}
}

func (f *forwarder) serve(client net.Conn) {
	defer client.Close()
	server, err := f.dial()
	if err != nil {
		if f.session.interruption(f.relaying) == nil {
			f.session.sandbox.config.logger.Warn("sandbox: cannot forward a connection", "error", err)
		}
		reset(client)
		return
	}
	defer server.Close()
	abort := func() {
		reset(client)
		reset(server)
	}
	defer context.AfterFunc(f.relaying, abort)()

	uploaded := make(chan struct{})
	go func() {
		defer close(uploaded)
		if err := pass(server, client); err != nil {
			// If it is the server that has stopped reading, it may have sent the reason.
			_ = server.SetReadDeadline(time.Now().Add(time.Second))
		}
	}()
	if err := pass(client, server); err != nil {
		abort()
	}
	select {
	case <-uploaded:
	case <-f.session.life.Done():
		_ = client.Close()
		_ = server.Close()
		<-uploaded
	}
}

// dial connects to the server, which may not have started yet.
func (f *forwarder) dial() (net.Conn, error) {
	deadline := time.Now().Add(serverPatience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		conn, err := f.session.dial(f.relaying, f.network, f.address)
		if err == nil || f.session.interruption(f.relaying) != nil || time.Now().After(deadline) {
			return conn, err
		}
		select {
		case <-time.After(pause):
		case <-f.relaying.Done():
		case <-f.session.life.Done():
		}
	}
}

// pass copies one direction, and then closes only that direction, if to can be half-closed.
func pass(to, from net.Conn) error {
	if err := relay.Copy(to, from, func() {}); err != nil {
		return err
	}
	if half, ok := to.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return to.Close()
}

// reset closes a connection so that its peer cannot take that for the end of the data.
func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
