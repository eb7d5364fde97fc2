// Package relay moves bytes between two connections.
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

// Copy moves src to dst until src ends, and calls moved after each piece.
func Copy(dst, src net.Conn, moved func()) error {
	if handled, err := copySockets(dst, src, moved); handled {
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
