package backend

import (
	"log/slog"
	"sync"
)

// Cleanups removes the remains of finished sandboxes in the background. The kernel
// takes longer to dismantle namespaces or a VM than to make them, and no caller
// should have to wait for that.
type Cleanups struct {
	slots   chan struct{}
	running sync.WaitGroup
	logger  *slog.Logger
}

// NewCleanups returns a queue that runs at most limit clean-ups at once.
func NewCleanups(limit int, logger *slog.Logger) *Cleanups {
	return &Cleanups{slots: make(chan struct{}, limit), logger: logger}
}

// Go runs clean in the background, and logs its error. It blocks while the queue is full.
func (c *Cleanups) Go(clean func() error) {
	c.slots <- struct{}{}
	c.running.Go(func() {
		defer func() { <-c.slots }()
		if err := clean(); err != nil {
			c.logger.Warn("sandbox: clean-up failed", "error", err)
		}
	})
}

// Wait returns when every clean-up has ended.
func (c *Cleanups) Wait() { c.running.Wait() }
