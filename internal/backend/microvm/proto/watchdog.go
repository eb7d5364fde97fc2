package proto

import (
	"fmt"
	"sync"
	"time"
)

// watchdog gives up on a guest that takes too long. The time for which the guest is
// suspended does not count.
type watchdog struct {
	client *Client
	what   string

	mu        sync.Mutex
	timer     *time.Timer // nil once stopped
	suspended time.Duration
}

// deadline gives up on the guest unless the returned watchdog is stopped in time.
func (c *Client) deadline(what string) *watchdog {
	w := &watchdog{client: c, what: what}
	w.Reset(c.patience)
	return w
}

// Reset starts the watchdog again, with that much time left.
func (w *watchdog) Reset(left time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.suspended, _ = w.client.calls.suspendedFor()
	if w.timer != nil {
		w.timer.Stop()
	}
	w.timer = time.AfterFunc(left, w.expire)
}

func (w *watchdog) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (w *watchdog) expire() {
	if w.overdue() {
		w.client.hangs(w.what)
	}
}

// overdue reports whether the time is up. If the guest was suspended for some of it,
// overdue gives that time back instead.
func (w *watchdog) overdue() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return false
	}
	total, still := w.client.calls.suspendedFor()
	owed := total - w.suspended
	if owed == 0 && !still {
		return true
	}
	w.suspended = total
	w.timer.Reset(max(owed, time.Millisecond))
	return false
}

func (c *Client) hangs(what string) {
	c.Fail(c.explain(fmt.Errorf("the guest hangs: it did not %s within %v", what, c.patience)))
}
