// Package relay copies bytes from one connection to another, for the gateway's
// tunnels.
//
// It does the job of io.Copy, but is made for many connections that are mostly
// idle. On Linux, an idle TCP connection holds neither a buffer nor a pipe, and
// bulk data moves by splice(2) without passing through this process's memory.
package relay

import (
	"errors"
	"io"
	"net"
	"sync"
)

const bufferSize = 32 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// Buffers lends copy buffers to an httputil.ReverseProxy.
type Buffers struct{}

// Get returns a buffer.
func (Buffers) Get() []byte { return buffers.Get().(*[bufferSize]byte)[:] }

// Put takes back what Get returned.
func (Buffers) Put(b []byte) { buffers.Put((*[bufferSize]byte)(b)) }

// Copy copies src to dst until src ends, and calls moved after each piece.
func Copy(dst, src net.Conn, moved func()) error {
	handled, err := copySockets(dst, src, moved)
	if handled {
		return err
	}
	buf := Buffers{}.Get()
	defer Buffers{}.Put(buf)
	for {
		n, err := src.Read(buf)
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return err
			}
			moved()
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
