package scrub

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
)

const (
	finBit     = 0x80
	controlBit = 0x08
)

// WebSocket masks the messages in a server's frames (RFC 6455), even where a needle
// spans two fragments. The connection must use no extension, such as compression.
func (s Set) WebSocket(r io.Reader) io.Reader {
	return &pieces{next: newWebSocket(s, r).next}
}

func newWebSocket(s Set, r io.Reader) *webSocket {
	return &webSocket{in: bufio.NewReader(r), data: stream{set: s}}
}

type webSocket struct {
	in   *bufio.Reader
	data stream
	out  []byte

	first byte   // the current data frame's FIN bit and opcode
	left  uint64 // how much of its payload is still to come
}

func (w *webSocket) next(scratch []byte) ([]byte, error) {
	w.out = w.out[:0]
	if w.left == 0 {
		first, size, err := w.readHeader()
		if err != nil {
			return nil, err
		}
		if first&controlBit != 0 {
			payload := make([]byte, size)
			if _, err := io.ReadFull(w.in, payload); err != nil {
				return nil, err
			}
			return append(appendHeader(w.out, first, size), w.data.set.String(string(payload))...), nil
		}
		w.first, w.left = first, size
		if first&finBit != 0 {
			// All held bytes are sent by the end of a final frame, so its size is
			// known in advance.
			w.out = appendHeader(w.out, first, size+uint64(w.data.held()))
		}
	}
	var n int
	if w.left > 0 {
		var err error
		if n, err = w.in.Read(scratch[:min(w.left, uint64(len(scratch)))]); err != nil {
			return nil, err
		}
		w.left -= uint64(n)
	}
	final := w.first&finBit != 0
	payload := w.data.push(scratch[:n], final && w.left == 0)
	if !final {
		w.out = appendHeader(w.out, w.first, uint64(len(payload)))
		w.first = 0 // a continuation
	}
	w.out = append(w.out, payload...)
	return w.out, nil
}

func (w *webSocket) readHeader() (first byte, size uint64, err error) {
	var b [8]byte
	if _, err := io.ReadFull(w.in, b[:2]); err != nil {
		return 0, 0, err
	}
	first, size = b[0], uint64(b[1])
	if first&0x70 != 0 || size > 127 || first&controlBit != 0 && size > 125 {
		return 0, 0, errors.New("the server sent a compressed, masked or malformed WebSocket frame")
	}
	switch size {
	case 126:
		_, err = io.ReadFull(w.in, b[:2])
		size = uint64(binary.BigEndian.Uint16(b[:]))
	case 127:
		_, err = io.ReadFull(w.in, b[:])
		size = binary.BigEndian.Uint64(b[:]) &^ (1 << 63)
	}
	return first, size, err
}

func appendHeader(b []byte, first byte, size uint64) []byte {
	switch {
	case size < 126:
		return append(b, first, byte(size))
	case size < 1<<16:
		return binary.BigEndian.AppendUint16(append(b, first, 126), uint16(size))
	}
	return binary.BigEndian.AppendUint64(append(b, first, 127), size)
}
