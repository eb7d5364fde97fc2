package sandbox

import "slices"

// capture is a writer that keeps the first and the last bytes of a stream, at most
// limit in all. Once data is full, its second half serves as a ring buffer.
type capture struct {
	limit int
	data  []byte // the start of the stream, then the ring buffer
	next  int    // the index of the ring's oldest byte
	total int64
}

func (c *capture) Write(p []byte) (int, error) {
	written := len(p)
	c.total += int64(written)
	fits := min(len(p), c.limit-len(c.data))
	c.data, p = append(c.data, p[:fits]...), p[fits:]
	if len(p) == 0 {
		return written, nil
	}
	ring := c.data[c.limit/2:]
	p = p[max(0, len(p)-len(ring)):] // earlier bytes would only be overwritten
	for len(p) > 0 {
		n := copy(ring[c.next:], p)
		c.next, p = (c.next+n)%len(ring), p[n:]
	}
	return written, nil
}

// result returns the bytes that were kept, in order, and the number that were
// dropped.
func (c *capture) result() (kept []byte, dropped int64) {
	kept = c.data
	if c.next != 0 {
		head, ring := c.data[:c.limit/2], c.data[c.limit/2:]
		kept = slices.Concat(head, ring[c.next:], ring[:c.next])
	}
	return kept, c.total - int64(len(kept))
}
