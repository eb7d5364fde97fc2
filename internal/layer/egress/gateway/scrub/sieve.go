package scrub

import (
	"bytes"
	"encoding/binary"
)

const (
	gram      = 4 // the number of bytes that are hashed together
	hashBits  = 12
	minStride = 4
	maxStride = 64
)

// sieve finds all needles in one pass that skips most of the data.
//
// It indexes the gram (four bytes) at each of the first stride offsets of every
// needle. Wherever a needle lies in the data, one of those offsets falls on a
// multiple of stride. So it is enough to look up the gram at every stride-th offset
// of the data.
type sieve struct {
	stride int
	grams  []place
	last   [1 << hashBits]int32 // for each hash, 1 plus the index in grams of the last gram with it, or 0
}

// place is where in a needle a gram stands.
type place struct {
	needle   *needle
	offset   int
	previous int32 // the previous gram with the same hash, numbered as in sieve.last
}

// newSieve returns nil if some needle is too short for a sieve to be faster.
func newSieve(set Set) *sieve {
	stride := maxStride
	for _, n := range set.needles {
		stride = min(stride, len(n.text)-gram+1)
	}
	if stride < minStride {
		return nil
	}
	s := &sieve{stride: stride}
	for i := range set.needles {
		n := &set.needles[i]
		for offset := range stride {
			h := hash(n.text[offset:])
			s.grams = append(s.grams, place{n, offset, s.last[h]})
			s.last[h] = int32(len(s.grams))
		}
	}
	return s
}

func hash(b []byte) uint32 { return binary.LittleEndian.Uint32(b) * 0x9e3779b1 >> (32 - hashBits) }

// find is Set.find, but may report a needle twice.
func (s *sieve) find(b []byte, found func(at int, n needle)) {
	for at := 0; at+gram <= len(b); at += s.stride {
		for i := s.last[hash(b[at:])]; i != 0; i = s.grams[i-1].previous {
			g := &s.grams[i-1]
			if start := at - g.offset; start >= 0 && bytes.HasPrefix(b[start:], g.needle.text) {
				found(start, *g.needle)
			}
		}
	}
}
