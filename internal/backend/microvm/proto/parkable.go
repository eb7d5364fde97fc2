package proto

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// maxUnread limits the backlog that one side may have when calls are parked. Each
// parking adds what was in flight to the backlog of a stream that nobody reads.
const maxUnread = 32 << 20

var errUnread = errors.New("over 32 MiB of input or output is waiting for its reader")

// parkable is a call's connection, which can outlast a snapshot.
//
// A snapshot resets every vsock connection, and drops the bytes in flight. So before
// one, each side holds its reads and writes, tells the other how many bytes it has
// sent, and drains the other's into a backlog. Afterwards the host makes a new
// connection, on which both carry on. To the call, all this is one slow Read or Write.
type parkable struct {
	net.Conn // the first connection, for its addresses

	mu      sync.Mutex
	changed sync.Cond
	conn    net.Conn
	busy    int // reads and writes in progress on conn

	held, closed bool
	orphaned     bool // it stays held for good, and what is written is dropped

	sent, received uint64 // on conn
	backlog        bytes.Buffer
	writeWithin    time.Duration // the write deadline, which starts afresh after a hold
}

func newParkable(conn net.Conn) *parkable {
	p := &parkable{Conn: conn, conn: conn}
	p.changed.L = &p.mu
	return p
}

func (p *parkable) Read(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		switch {
		case p.closed:
			return 0, net.ErrClosed
		case p.backlog.Len() > 0:
			n, _ := p.backlog.Read(b)
			if p.backlog.Len() == 0 {
				p.backlog = bytes.Buffer{} // frees its memory
			}
			return n, nil
		case p.held:
			p.changed.Wait()
		default:
			if n, err := p.transfer(p.conn.Read, b, &p.received); n > 0 || err != nil || len(b) == 0 {
				return n, err
			}
		}
	}
}

func (p *parkable) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for done := 0; done < len(b); {
		switch {
		case p.closed:
			return done, net.ErrClosed
		case p.orphaned:
			return len(b), nil
		case p.held:
			p.changed.Wait()
		default:
			n, err := p.transfer(p.conn.Write, b[done:], &p.sent)
			done += n
			if err != nil {
				return done, err
			}
		}
	}
	return len(b), nil
}

// transfer makes one read or write, with p.mu released, and counts its bytes. Being
// interrupted by hold is no error.
func (p *parkable) transfer(do func([]byte) (int, error), b []byte, count *uint64) (int, error) {
	p.busy++
	p.mu.Unlock()
	n, err := do(b)
	p.mu.Lock()
	p.busy--
	*count += uint64(n)
	if p.held {
		p.changed.Broadcast()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = nil
		}
	}
	return n, err
}

// SetWriteDeadline is the only deadline that a call may set.
func (p *parkable) SetWriteDeadline(at time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writeWithin = time.Until(at)
	if p.held {
		return nil
	}
	return p.conn.SetWriteDeadline(at)
}

// Close closes the connection. That of a held call is closed by release instead, so
// that the other side first gets all that was sent.
func (p *parkable) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.changed.Broadcast()
	if p.held {
		return nil
	}
	return p.conn.Close()
}

// hold interrupts the reads and writes in progress, and makes them and later ones
// wait. It returns how many bytes were sent. ok is false if p was closed first.
func (p *parkable) hold() (sent uint64, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return 0, false
	}
	p.held = true
	_ = p.conn.SetDeadline(time.Unix(1, 0))
	for p.busy > 0 {
		p.changed.Wait()
	}
	return p.sent, true
}

// unread returns the size of the backlog.
func (p *parkable) unread() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.backlog.Len()
}

// missing returns how many of the bytes that the other side has sent are still in
// flight. A count that cannot be true gives a huge result.
func (p *parkable) missing(sent uint64) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return sent - p.received
}

// drain moves size bytes from a held connection to the backlog. With an error it
// keeps what it has read.
func (p *parkable) drain(size uint64, deadline time.Time) error {
	var rest bytes.Buffer
	_ = p.conn.SetReadDeadline(deadline)
	_, err := io.CopyN(&rest, p.conn, int64(size))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.received += uint64(rest.Len())
	p.backlog.Write(rest.Bytes())
	p.changed.Broadcast()
	return err
}

// replace gives a held call a new connection. ahead is the reader that took the
// first message from it, and may have read further.
func (p *parkable) replace(conn net.Conn, ahead *bufio.Reader) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conn.Close()
	n, _ := io.CopyN(&p.backlog, ahead, int64(ahead.Buffered()))
	p.conn, p.sent, p.received = conn, 0, uint64(n)
}

// release undoes hold.
func (p *parkable) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = false
	p.changed.Broadcast()
	if p.closed {
		p.conn.Close()
		return
	}
	_ = p.conn.SetDeadline(time.Time{})
	if p.writeWithin != 0 {
		_ = p.conn.SetWriteDeadline(time.Now().Add(p.writeWithin))
	}
}

// disconnect closes a held call's connection. If the call is then released without a
// new one, it reads its backlog and then fails.
func (p *parkable) disconnect() { p.conn.Close() }

// orphan lets a held call go on with nobody at the other end. Once it has read its
// backlog, it waits for more until Close.
func (p *parkable) orphan() {
	p.disconnect()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.orphaned = true
	p.changed.Broadcast()
}
