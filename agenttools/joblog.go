package agenttools

import (
	"fmt"
	"sync"

	"github.com/sandbox/sandbox/internal/agent/modeltext"
)

// minLogSize is how much of the end of a command's output is kept, unless one reply holds more.
const minLogSize = 1 << 20

// jobLog is a writer that keeps the start and the end of a command's output. An offset counts
// from the output's first byte, whether or not that is still kept.
type jobLog struct {
	limit int // the size of a reply, and of head

	mu    sync.Mutex
	head  []byte
	tail  []byte // the last bytes of what follows head
	total int64
	read  int64 // where the furthest reply ended
}

func (l *jobLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total += int64(len(p))
	fits := min(len(p), l.limit-len(l.head))
	l.head = append(l.head, p[:fits]...)
	l.tail = append(l.tail, p[fits:]...)
	// Trimming only at twice the size copies each byte once.
	if size := max(minLogSize, l.limit); len(l.tail) >= 2*size {
		l.tail = l.tail[:copy(l.tail, l.tail[len(l.tail)-size:])]
	}
	return len(p), nil
}

// excerpt is a part of a log, as text for a model.
type excerpt struct {
	text    string
	next    int64 // the offset that follows it
	dropped int64 // bytes that it passes over
	remain  int64 // bytes after next
}

// bytesAt returns the kept bytes from offset on, up to n of them and up to the gap.
func (l *jobLog) bytesAt(offset int64, n int) []byte {
	var kept []byte
	if offset < int64(len(l.head)) {
		kept = append(kept, l.head[offset:min(int64(len(l.head)), offset+int64(n))]...)
	}
	if at := offset + int64(len(kept)) - l.tailStart(); at >= 0 {
		kept = append(kept, l.tail[at:min(int64(len(l.tail)), at+int64(n-len(kept)))]...)
	}
	return kept
}

func (l *jobLog) tailStart() int64 { return l.total - int64(len(l.tail)) }

// unread returns what no reply has had yet. If that is too long, its middle gives way to a
// line that says how to read it, for which job is called. ended says that no more will come.
func (l *jobLog) unread(ended bool, job func() int) excerpt {
	l.mu.Lock()
	defer l.mu.Unlock()
	from := l.read
	last := l.bytesAt(from, l.limit)
	var text string
	var dropped int64
	if from+int64(len(last)) < l.total {
		first := modeltext.WholeRunes(last[:min(len(last), l.limit/2)])
		last = modeltext.FromRuneStart(l.bytesAt(l.total-int64(l.limit-l.limit/2), l.limit))
		gap := from + int64(len(first))
		dropped = l.total - int64(len(last)) - gap
		text = fmt.Sprintf("%s\n[... %d bytes left out; to read them, call job_output with job %d and offset %d ...]\n", first, dropped, job(), gap)
	}
	l.read = l.total
	if !ended {
		whole := modeltext.WholeRunes(last)
		l.read, last = l.total-int64(len(last)-len(whole)), whole
	}
	return excerpt{text: modeltext.Clean(text + string(last)), next: l.read, dropped: dropped}
}

// page returns one reply's worth from offset. A negative offset counts from the end.
func (l *jobLog) page(offset int64) (excerpt, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset > l.total {
		return excerpt{}, fmt.Errorf("offset %d is beyond the %d bytes of output so far; leave it out to read what is new", offset, l.total)
	}
	if offset < 0 {
		offset = max(0, l.total+offset)
	}
	var e excerpt
	if offset >= int64(len(l.head)) && offset < l.tailStart() {
		e.dropped, offset = l.tailStart()-offset, l.tailStart()
		e.text = fmt.Sprintf("[... %d bytes are no longer kept; this goes on from offset %d ...]\n", e.dropped, offset)
	}
	part := l.bytesAt(offset, l.limit)
	if whole := modeltext.WholeRunes(part); len(whole) > 0 && offset+int64(len(part)) < l.total {
		part = whole
	}
	e.text += modeltext.Clean(string(part))
	e.next = offset + int64(len(part))
	e.remain, l.read = l.total-e.next, max(l.read, e.next)
	return e, nil
}
