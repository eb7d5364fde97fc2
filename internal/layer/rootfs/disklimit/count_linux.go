package disklimit

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/sys/proc"

	"github.com/sandbox/sandbox/internal/sys/state"
)

// grace is how much a sandbox that is already over its limit may still grow. A file
// system allocates blocks of its own when it writes files back, and that must not get a
// command killed while it is deleting files.
const grace = 64 << 10

// count is one measurement.
type count struct {
	state.Usage
	err error // with one, Usage is a lower bound

	// The state of the Watch when the count began.
	number                                          int
	ceiling                                         int64
	filled, freed, written, reserved, maxEmptyFiles int64

	processes []proc.Process
	files     openFiles
}

func (c *count) over() bool { return c.Bytes > c.ceiling }

// begin starts a count. It records the gauges first, so that anything written from now
// on shows as growth in them, whether or not the walk sees it.
func (w *Watch) begin() *count {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.readVolume()
	return &count{
		number: w.counts, ceiling: w.ceiling,
		filled: w.filled.total, freed: w.freed.total, written: w.written.total,
		reserved: w.reserved.total, maxEmptyFiles: w.maxEmptyFiles.total,
	}
}

// findOpenFiles records the sandbox's processes and their open files in c.
func (w *Watch) findOpenFiles(c *count) {
	processes, err := w.sandbox.Processes(nil)
	c.processes, c.files = processes, w.sandbox.openFiles(processes)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.lingering = len(processes) > 0 || err != nil
}

func (w *Watch) walk(ctx context.Context, c *count, paused bool) {
	meter := w.sandbox.Meter
	meter.Unlock = meter.Unlock && paused
	c.Bytes = c.files.deleted()
	if w.sandbox.Frozen != nil {
		c.Bytes += w.sandbox.Frozen(ctx)
	}
	for _, dir := range w.sandbox.Dirs {
		usage, err := meter.Measure(ctx, dir)
		c.Bytes += usage.Bytes
		c.Entries += usage.Entries
		c.err = cmp.Or(c.err, err)
	}
}

// countRunning counts without pausing the sandbox. A directory that moves during the
// walk can be counted twice, so the result must never lead to a kill.
func (w *Watch) countRunning(ctx context.Context) *count {
	c := w.begin()
	w.findOpenFiles(c)
	w.walk(ctx, c, false)
	return c
}

// record makes c the current count and resets the gauges, unless another count has been
// recorded since c began.
func (w *Watch) record(c *count) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.number != w.counts {
		return
	}
	found, room := c.Bytes-w.used.Bytes, w.room()
	w.filled.reset(c.filled, found, room)
	w.written.reset(c.written, found, room)
	// If the sandbox's size has not changed, another program freed the space.
	w.freed.misled = found == 0 && c.freed-w.freed.counted > grace
	w.freed.counted = c.freed
	w.reserved.counted, w.maxEmptyFiles.counted = c.reserved, c.maxEmptyFiles
	w.used = c.Usage
	w.counts++
	switch {
	case c.Bytes <= w.sandbox.Limit:
		w.ceiling = w.sandbox.Limit
	case c.over():
		w.ceiling = c.Bytes + grace
	default:
		w.ceiling = min(w.ceiling, c.Bytes+grace)
	}
}

// survey counts in the background. If the count fails or is over the ceiling, it counts
// again with the sandbox paused.
func (w *Watch) survey(ctx context.Context) {
	w.mu.Lock()
	// The growth may come from a command that has ended unnoticed by the gauges. That is
	// no reason to kill the next command, which may be the one that deletes the files.
	lenient := w.commandEnded && !w.small() && w.used.Bytes <= w.sandbox.Limit
	w.unsurveyed, w.commandEnded = false, false
	w.mu.Unlock()

	c := w.countRunning(ctx)
	if c.err == nil && !c.over() {
		w.record(c)
		return
	}
	w.enforcing.Lock()
	defer w.enforcing.Unlock()
	if ctx.Err() == nil {
		w.enforce(lenient)
	}
}

// enforceIf enforces the limit if needed returns true. needed is called with w.mu held.
// enforceIf waits for a count in progress only if it needs one itself.
func (w *Watch) enforceIf(needed func() bool) {
	check := func() (need, small bool) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.readVolume()
		return needed(), w.small()
	}
	if need, _ := check(); !need {
		return
	}
	w.enforcing.Lock()
	defer w.enforcing.Unlock()
	need, small := check()
	if !need {
		return
	}
	w.mu.Lock()
	w.commandEnded = false
	if w.stopSurvey != nil {
		w.stopSurvey()
	}
	w.mu.Unlock()

	if small {
		c := w.countRunning(w.ctx)
		if c.err == nil && !c.over() {
			w.record(c)
			return
		}
	}
	w.enforce(false)
}

// enforce pauses the sandbox and counts it. If it is over its ceiling, the running
// commands get a denial and, unless lenient is set, are killed. The caller holds
// w.enforcing.
func (w *Watch) enforce(lenient bool) {
	resumed := make(chan struct{})
	defer close(resumed)
	w.mu.Lock()
	w.resumed = resumed
	w.mu.Unlock()

	resume := sync.OnceFunc(w.sandbox.Pause())
	defer resume()
	onExcess := sync.OnceFunc(func() {
		w.sandbox.Deny()
		if !lenient {
			w.sandbox.Kill()
		}
	})
	c := w.begin()
	w.findOpenFiles(c)
	caught := w.walkWatching(c, onExcess)
	if !caught && !c.over() {
		// A failed count is not recorded. The gauges then stay high, so another count
		// follows.
		if c.err == nil {
			w.recordPaused(c)
		}
		return
	}
	onExcess()
	resume()

	// Count again once the killed processes have exited. Their last writes must not be
	// blamed on the next command, and their deleted but open files are now freed.
	if !lenient && len(c.processes) > 0 {
		deadline := time.Now().Add(time.Second)
		for _, p := range c.processes {
			p.Await(proc.Dead, deadline)
		}
		defer w.sandbox.Pause()()
		after := w.begin()
		w.walk(w.ctx, after, true)
		if after.err == nil {
			c = after
		}
	}
	w.recordPaused(c)
}

// recordPaused records c, even if a survey was recorded while c was being taken.
func (w *Watch) recordPaused(c *count) {
	w.mu.Lock()
	w.counts++
	c.number = w.counts
	w.mu.Unlock()
	w.record(c)
}

// walkWatching walks a paused sandbox. SIGSTOP does not interrupt one huge write(2), so
// the open files are watched during the walk. As soon as they alone pass the ceiling,
// walkWatching calls onExcess. It reports whether that happened.
func (w *Watch) walkWatching(c *count, onExcess func()) (caught bool) {
	walked := make(chan struct{})
	go func() {
		defer close(walked)
		w.walk(w.ctx, c, true)
	}()
	ticker := time.NewTicker(minInterval)
	defer ticker.Stop()
	for c.files.current() <= c.ceiling {
		select {
		case <-walked:
			return false
		case <-ticker.C:
		}
	}
	onExcess()
	<-walked
	return true
}
