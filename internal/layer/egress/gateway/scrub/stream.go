package scrub

import (
	"bytes"
	"encoding/binary"
	"io"
)

// stream masks data that arrives in pieces. It holds back only an unfinished
// word, so events and lines pass at once.
type stream struct {
	set         Set
	sieve       *sieve // made for the first large piece
	raw, masked []byte // what is held back, as it came and as it will leave
	joined      []byte // that and the latest piece
	out         []byte // the same, if it had to be masked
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

// push adds p and returns what may leave, which is valid until the next call.
// With last set, no needle continues beyond p.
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
		// What lies wholly in the held part has its mask, perhaps that of a longer needle.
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
	if r.ready = r.ready[n:]; len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}

// Reader masks r. If r breaks off, what was held back is dropped.
func (s Set) Reader(r io.Reader) io.Reader {
	st := stream{set: s}
	return &pieces{next: func(p []byte) ([]byte, error) {
		n, err := r.Read(st.room(p))
		return st.push(p[:n], err == io.EOF), err
	}}
}

// GRPC is Reader for gRPC's length-prefixed messages. It holds nothing back at
// the end of one, where the server may be waiting for an answer.
func (s Set) GRPC(r io.Reader) io.Reader {
	st := stream{set: s}
	var head []byte // of the current message
	var left int64  // of its payload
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
			if left, rest = left-step, rest[step:]; left == 0 {
				head = head[:0]
			}
		}
		return st.push(p[:n], err == io.EOF || len(head) == 0), err
	}}
}
