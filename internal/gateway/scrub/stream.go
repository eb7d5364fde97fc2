package scrub

import (
	"encoding/binary"
	"io"
)

// stream masks data that arrives in pieces. It holds back only an end that may
// be the start of a needle, so events and prompts pass at once.
type stream struct {
	set         Set
	sieve       *sieve // made for the first large piece
	raw, masked []byte // the same bytes, as they came and as they leave
	sent        int    // how many of them push has returned
}

func (s *stream) held() int { return len(s.raw) - s.sent }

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
	// Nearly every piece is clean, and leaves without being copied.
	if s.held() == 0 && (last || s.set.undecided(p) == 0) {
		clean := true
		if s.find(p, func(int, needle) { clean = false }); clean {
			return p
		}
	}
	s.raw = append(append(s.raw[:0], s.raw[s.sent:]...), p...)
	s.masked = append(append(s.masked[:0], s.masked[s.sent:]...), p...)
	s.find(s.raw, func(at int, n needle) { copy(s.masked[at:], n.mask) })
	s.sent = len(s.raw)
	if !last {
		s.sent -= s.set.undecided(s.raw)
	}
	return s.masked[:s.sent]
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
		n, err := r.Read(p)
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
		n, err := r.Read(p)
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
