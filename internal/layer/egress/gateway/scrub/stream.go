package scrub

import (
	"bytes"
	"encoding/binary"
	"io"
)

// stream masks data that arrives in pieces. It holds back only an unfinished word
// (see Set.undecided), so complete lines and server-sent events are not delayed.
type stream struct {
	set         Set
	sieve       *sieve // made for the first large piece
	raw, masked []byte // the bytes that are held back, before and after masking
	joined      []byte // a buffer for raw followed by the latest piece
	out         []byte // a buffer for the masked copy of that
}

func (s *stream) held() int { return len(s.raw) }

func (s *stream) find(b []byte, found func(at int, n needle)) {
	if s.sieve == nil && len(b) >= 4096 {
		s.sieve = newSieve(s.set)
	}
	if s.sieve == nil {
		s.set.find(b, found)
		return
	}
	s.sieve.find(b, found)
}

// push adds the piece p, and returns the masked bytes that can be sent on. They are
// valid until the next call. last says that no needle continues beyond p, so
// nothing is held back.
func (s *stream) push(p []byte, last bool) []byte {
	if s.held() > 0 {
		s.joined = append(append(s.joined[:0], s.raw...), p...)
		p = s.joined
	}
	// Nearly every piece is clean, and needs no second copy.
	out, copied := p, false
	mask := func(at int, with []byte) {
		if !copied {
			s.out = append(s.out[:0], p...)
			out, copied = s.out, true
		}
		copy(out[at:], with)
	}
	if !bytes.Equal(s.raw, s.masked) {
		mask(0, s.masked)
	}
	s.find(p, func(at int, n needle) {
		// A needle that lies wholly in the held bytes is masked already, perhaps as
		// part of a longer one.
		if at+len(n.text) > s.held() {
			mask(at, n.mask)
		}
	})
	sent := len(p)
	if !last {
		sent -= s.set.undecided(p)
	}
	s.raw, s.masked = append(s.raw[:0], p[sent:]...), append(s.masked[:0], out[sent:]...)
	return out[:sent]
}

// room is the part of p to read into, so that what is held back fits as well.
func (s *stream) room(p []byte) []byte {
	if len(p) > 2*s.held() {
		return p[:len(p)-s.held()]
	}
	return p
}

// pieces is a reader over a function that returns the next piece.
type pieces struct {
	next  func(scratch []byte) ([]byte, error)
	ready []byte
	err   error
}

func (r *pieces) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil && len(p) > 0 {
		r.ready, r.err = r.next(p)
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	if len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}

// Reader returns a reader of r's bytes, masked. If r fails, the bytes that were
// held back are dropped.
func (s Set) Reader(r io.Reader) io.Reader {
	st := stream{set: s}
	return &pieces{next: func(p []byte) ([]byte, error) {
		n, err := r.Read(st.room(p))
		return st.push(p[:n], err == io.EOF), err
	}}
}

// GRPC is Reader for gRPC's length-prefixed messages. It holds nothing back at the
// end of a message, since the server may send no more until the client has answered
// it.
func (s Set) GRPC(r io.Reader) io.Reader {
	st := stream{set: s}
	var head []byte // the current message's five-byte prefix, as far as it has arrived
	var left int64  // how much of its payload is still to come
	return &pieces{next: func(p []byte) ([]byte, error) {
		n, err := r.Read(st.room(p))
		for rest := p[:n]; len(rest) > 0; {
			if len(head) < 5 {
				head, rest = append(head, rest[0]), rest[1:]
				if len(head) < 5 {
					continue
				}
				left = int64(binary.BigEndian.Uint32(head[1:]))
			}
			step := min(left, int64(len(rest)))
			left, rest = left-step, rest[step:]
			if left == 0 {
				head = head[:0]
			}
		}
		return st.push(p[:n], err == io.EOF || len(head) == 0), err
	}}
}
