package scrub

import "encoding/binary"

const (
	gram      = 4
	minStride = 4
	maxStride = 64
)

// sieve spares bulk data one search for each needle. It knows the four bytes at
// each of the first stride offsets of every needle, so a look at every
// stride-th offset of the data misses none.
type sieve struct {
	stride int
	grams  [1 << 16 / 64]uint64
}

// newSieve returns nil when a needle is too short for it to pay.
func newSieve(set Set) *sieve {
	stride := maxStride
	for _, n := range set.needles {
		stride = min(stride, len(n.text)-gram+1)
	}
	if stride < minStride {
		return nil
	}
	s := &sieve{stride: stride}
	for _, n := range set.needles {
		for i := range stride {
			h := hash(n.text[i:])
			s.grams[h/64] |= 1 << (h % 64)
		}
	}
	return s
}

func hash(b []byte) uint32 { return binary.LittleEndian.Uint32(b) * 0x9e3779b1 >> 16 }

// suspects reports the ranges of b in which a needle may start.
func (s *sieve) suspects(b []byte, check func(from, to int)) {
	for at := 0; at+gram <= len(b); at += s.stride {
		if h := hash(b[at:]); s.grams[h/64]&(1<<(h%64)) != 0 {
			check(max(at-s.stride+1, 0), at+1)
		}
	}
}
