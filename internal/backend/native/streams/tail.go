package streams

import (
	"slices"
	"sync"
)

const tailSize = 16 << 10

// Tail keeps the end of a command's output. The zero value is ready and safe for concurrent
// use, and a nil Tail keeps nothing.
type Tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *Tail) add(p []byte) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.text) > 2*tailSize {
		t.text = slices.Delete(t.text, 0, len(t.text)-tailSize)
	}
	t.text = append(t.text, p[max(0, len(p)-tailSize):]...)
}

func (t *Tail) String() string {
	if t == nil {
		return ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}
