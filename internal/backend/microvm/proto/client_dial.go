package proto

import (
	"context"
	"errors"
	"io"
	"net"
	"time"
)

// Dial implements backend.Session.
func (c *Client) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	k, err := c.begin(ctx, &request{Op: opDial, Target: network, Path: address})
	if err != nil {
		return nil, err
	}
	_, err = k.await()
	if err == nil {
		err = k.outlive()
	}
	if err != nil {
		k.close()
		return nil, err
	}
	in, fill := net.Pipe()
	out, drain := net.Pipe()
	t := &tunnel{in: in, out: out, remote: addr{network, address}, call: k, sent: make(chan struct{})}
	stop := context.AfterFunc(c.life, func() {
		fill.Close()
		drain.Close()
	})
	t.forget = stop
	go func() {
		defer fill.Close()
		if _, err := io.Copy(fill, &frameReader{link: k.link}); errors.Is(err, ErrProtocol) {
			_ = k.broken(err)
		}
	}()
	go func() {
		defer close(t.sent)
		defer drain.Close()
		if _, err := io.Copy(frameWriter{k.link, kindData}, drain); err == nil {
			_ = k.send(kindEnd, nil)
		}
	}()
	return t, nil
}

// tunnel is a connection to a port in the guest. Each direction goes through a
// net.Pipe. A deadline then interrupts only the pipe, never a half-written frame,
// and one direction can be closed alone.
type tunnel struct {
	in, out net.Conn
	remote  addr
	call    *call
	sent    chan struct{}
	forget  func() bool
}

func (t *tunnel) Read(p []byte) (int, error)  { return t.in.Read(p) }
func (t *tunnel) Write(p []byte) (int, error) { return t.out.Write(p) }

// CloseWrite ends the stream to the guest, as a TCP connection's does.
func (t *tunnel) CloseWrite() error { return t.out.Close() }

func (t *tunnel) Close() error {
	t.forget()
	// What Write has accepted still goes out, unless the guest never reads.
	_ = t.call.conn.SetWriteDeadline(time.Now().Add(t.call.client.patience))
	go func() {
		<-t.sent
		t.call.close()
	}()
	return errors.Join(t.in.Close(), t.out.Close())
}

func (t *tunnel) SetDeadline(at time.Time) error {
	_ = t.SetWriteDeadline(at) // fails after CloseWrite
	return t.SetReadDeadline(at)
}

func (t *tunnel) SetReadDeadline(at time.Time) error  { return t.in.SetReadDeadline(at) }
func (t *tunnel) SetWriteDeadline(at time.Time) error { return t.out.SetWriteDeadline(at) }
func (t *tunnel) LocalAddr() net.Addr                 { return addr{"vsock", "host"} }
func (t *tunnel) RemoteAddr() net.Addr                { return t.remote }

type addr struct{ network, address string }

func (a addr) Network() string { return a.network }
func (a addr) String() string  { return a.address }
