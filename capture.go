package sandbox

import "slices"

// capture keeps the start and the end of a stream, in bounded memory.
type capture struct {
	limit int
	data  []byte // the head, then the tail as a ring
	next  int    // where in the ring the oldest byte is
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
	for p = p[max(0, len(p)-len(ring)):]; len(p) > 0; {
		n := copy(ring[c.next:], p)
		c.next, p = (c.next+n)%len(ring), p[n:]
	}
	return written, nil
}

// result returns what was kept, and how much was not.
func (c *capture) result() (kept []byte, dropped int64) {
	kept = c.data
	if c.next != 0 {
		head, ring := c.data[:c.limit/2], c.data[c.limit/2:]
		kept = slices.Concat(head, ring[c.next:], ring[:c.next])
	}
	return kept, c.total - int64(len(kept))
}
