package jail

import (
	"io"
	"strings"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
)

const (
	consoleKept = 16 << 10
	tailLines   = 25
	// Past this much output the console is read slowly, so that a guest
	// cannot spend the caller's CPU through it.
	consoleFree  = 1 << 20
	consolePause = 20 * time.Millisecond
)

// console keeps the end of what the jailer, the VMM and the guest print.
type console struct {
	mu   sync.Mutex
	last []byte
}

func (c *console) drain(r io.Reader) {
	buf := make([]byte, consoleKept)
	for total := 0; ; {
		n, err := r.Read(buf)
		c.mu.Lock()
		c.last = append(c.last, buf[:n]...)
		if extra := len(c.last) - consoleKept; extra > 0 {
			c.last = c.last[:copy(c.last, c.last[extra:])]
		}
		c.mu.Unlock()
		if err != nil {
			return
		}
		total = min(total+n, consoleFree)
		if total == consoleFree {
			time.Sleep(consolePause)
		}
	}
}

// tail returns the last lines, indented and safe to print. A kernel panic's
// first line, which says why, is kept even when its trace is longer.
func (c *console) tail() string {
	c.mu.Lock()
	lines := strings.FieldsFunc(string(c.last), func(r rune) bool { return r == '\n' || r == '\r' })
	c.mu.Unlock()
	var b strings.Builder
	for i, line := range lines {
		if i >= len(lines)-tailLines || strings.Contains(line, "Kernel panic") {
			b.WriteString("\n\t" + proto.Printable(line))
		}
	}
	return b.String()
}
