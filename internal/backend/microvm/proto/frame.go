package proto

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// Port is the vsock port on which the guest listens.
const Port = 1024

// ErrProtocol marks what a well-behaved peer would never send.
var ErrProtocol = errors.New("protocol violation")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{ErrProtocol}, args...)...)
}

// kind is a frame's type. A frame is one byte of kind, a big-endian length of four
// bytes, and the payload.
type kind byte

const (
	kindMessage kind = 'M' // a request or a reply
	kindData    kind = 'D' // a part of a stream
	kindStderr  kind = 'E' // a part of a command's standard error
	kindEnd     kind = 'Z' // the end of the Data frames in this direction

	headerSize = 5
	maxData    = 64<<10 - headerSize // one vsock packet
	maxReply   = 1 << 20
	maxRequest = 16 << 20 // above the kernel's limit on arguments
)

// codec returns the CBOR encoder, and the decoder for requests. Strings are sent as
// byte strings, since CBOR's text strings must be UTF-8, and paths and arguments
// need not be.
var codec = sync.OnceValues(func() (cbor.EncMode, cbor.DecMode) {
	enc, errEnc := cbor.EncOptions{String: cbor.StringToByteString}.EncMode()
	dec, errDec := cbor.DecOptions{
		ByteStringToString: cbor.ByteStringToStringAllowed,
		IndefLength:        cbor.IndefLengthForbidden,
		TagsMd:             cbor.TagsForbidden,
		MaxArrayElements:   1 << 20,
		ExtraReturnErrors:  cbor.ExtraDecErrorUnknownField,
	}.DecMode()
	if err := errors.Join(errEnc, errDec); err != nil {
		panic(err)
	}
	return enc, dec
})

// replyCodec returns the host's decoder. It limits lists tightly, because one byte
// from the guest can become a whole struct in memory.
var replyCodec = sync.OnceValue(func() cbor.DecMode {
	_, dec := codec()
	opts := dec.DecOptions()
	opts.MaxArrayElements, opts.MaxMapPairs, opts.MaxNestedLevels = dirBatch, 32, 8
	// Ignore unknown fields, so that a later guest's greeting can be read, and then
	// refused for its version.
	opts.ExtraReturnErrors = cbor.ExtraDecErrorNone
	mode, err := opts.DecMode()
	if err != nil {
		panic(err)
	}
	return mode
})

// link is one connection. Any goroutine may send, and one may receive.
type link struct {
	conn       net.Conn
	in         *bufio.Reader
	maxMessage int
	payload    []byte

	sending sync.Mutex
	out     []byte
}

func newLink(conn net.Conn, maxMessage int) *link {
	return &link{conn: conn, in: bufio.NewReader(conn), maxMessage: maxMessage}
}

func (l *link) send(k kind, payload []byte) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.out = binary.BigEndian.AppendUint32(append(l.out[:0], byte(k)), uint32(len(payload)))
	l.out = append(l.out, payload...)
	_, err := l.conn.Write(l.out)
	return err
}

func sendMessage[M request | reply](l *link, m *M) error {
	enc, _ := codec()
	data, err := enc.Marshal(m)
	if err != nil {
		return err
	}
	return l.send(kindMessage, data)
}

// receive returns the next frame, whose payload is valid until the next call.
func (l *link) receive() (kind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(l.in, header[:]); err != nil {
		return 0, nil, unexpected(err)
	}
	k, size := kind(header[0]), binary.BigEndian.Uint32(header[1:])
	var least, most int
	switch k {
	case kindMessage:
		least, most = 1, l.maxMessage
	case kindData, kindStderr:
		least, most = 1, maxData
	case kindEnd:
	default:
		return 0, nil, violation("a frame of unknown kind %#x", header[0])
	}
	if size < uint32(least) || size > uint32(most) {
		return 0, nil, violation("a frame of kind %c and %d bytes", k, size)
	}
	if cap(l.payload) < int(size) {
		l.payload = make([]byte, size)
	}
	_, err := io.ReadFull(l.in, l.payload[:size])
	return k, l.payload[:size], unexpected(err)
}

// unexpected turns io.EOF into an error, so that a dropped connection is not taken
// for the end of a stream.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// frameWriter sends what is written to it as frames of one kind.
type frameWriter struct {
	link *link
	kind kind
}

func (w frameWriter) Write(p []byte) (int, error) {
	for sent := 0; sent < len(p); {
		n := min(len(p)-sent, maxData)
		if err := w.link.send(w.kind, p[sent:sent+n]); err != nil {
			return sent, err
		}
		sent += n
	}
	return len(p), nil
}

// frameReader reads Data frames up to their end.
type frameReader struct {
	link *link
	rest []byte
	err  error
}

func (r *frameReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		k, payload, err := r.link.receive()
		switch {
		case err != nil:
			r.err = err
		case k == kindData:
			r.rest = payload
		case k == kindEnd:
			r.err = io.EOF
		default:
			r.err = violation("a frame of kind %c inside a stream", k)
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// stream sends what produce writes, in full frames, and then the end.
func (l *link) stream(produce func(io.Writer) error) error {
	w := bufio.NewWriterSize(frameWriter{l, kindData}, maxData)
	if err := produce(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return l.send(kindEnd, nil)
}
