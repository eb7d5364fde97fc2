package disklimit

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/sys/state"
)

// grace is what a sandbox over its limit may still grow by. A file system adds
// blocks of its own as it writes files back, and that must not end an rm.
const grace = 64 << 10

// count is one measurement.
type count struct {
	state.Usage
	err error // with one, Usage is a lower bound

	// The watch, as the count began.
	number                                  int
	ceiling                                 int64
	filled, freed, written, reserved, named int64

	processes []process
	files     openFiles
}

func (c *count) over() bool { return c.Bytes > c.ceiling }

// begin notes where the gauges stand, so that what is written from here on
// shows in them whether or not the walk sees it.
func (w *Watch) begin() *count {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.readVolume()
	return &count{
		number: w.counts, ceiling: w.ceiling,
		filled: w.filled.total, freed: w.freed.total, written: w.written.total,
		reserved: w.reserved.total, named: w.named.total,
	}
}

// look finds the processes and their open files.
func (w *Watch) look(c *count) {
	processes, err := w.sandbox.processes(nil)
	c.processes, c.files = processes, w.sandbox.openFiles(processes)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.lingering = len(processes) > 0 || err != nil
}

func (w *Watch) walk(ctx context.Context, c *count, paused bool) {
	meter := w.sandbox.Meter
	meter.Unlock = meter.Unlock && paused
	c.Bytes = c.files.deleted()
	for _, dir := range w.sandbox.Dirs {
		usage, err := meter.Measure(ctx, dir)
		c.Bytes += usage.Bytes
		c.Entries += usage.Entries
		c.err = cmp.Or(c.err, err)
	}
}

// countRunning counts with no pause. A directory that moves meanwhile can be
// counted twice, so the result is never grounds for a kill.
func (w *Watch) countRunning(ctx context.Context) *count {
	c := w.begin()
	w.look(c)
	w.walk(ctx, c, false)
	return c
}

// record makes c the last count, unless a later one has taken its place.
func (w *Watch) record(c *count) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.number != w.counts {
		return
	}
	found, room := c.Bytes-w.used.Bytes, w.room()
	w.filled.settle(c.filled, found, room)
	w.written.settle(c.written, found, room)
	// It was a neighbour that freed the space if the sandbox has not changed.
	w.freed.misled = found == 0 && c.freed-w.freed.counted > grace
	w.freed.counted = c.freed
	w.reserved.counted, w.named.counted = c.reserved, c.named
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

// survey counts in the background, and has a bad or failed count checked.
func (w *Watch) survey(ctx context.Context) {
	w.mu.Lock()
	// Growth that an ended command hid from the gauges is no reason to kill the
	// next, which may be the one that deletes it.
	lenient := w.unjudged && !w.small() && w.used.Bytes <= w.sandbox.Limit
	w.unsurveyed, w.unjudged = false, false
	w.mu.Unlock()

	c := w.countRunning(ctx)
	if c.err == nil && !c.over() {
		w.record(c)
		return
	}
	w.judging.Lock()
	defer w.judging.Unlock()
	if ctx.Err() == nil {
		w.judge(lenient)
	}
}

// judgeIf counts the sandbox if needed, which is called with w.mu held, says so.
// It waits for no other count unless it needs one itself.
func (w *Watch) judgeIf(needed func() bool) {
	check := func() (need, small bool) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.readVolume()
		return needed(), w.small()
	}
	if need, _ := check(); !need {
		return
	}
	w.judging.Lock()
	defer w.judging.Unlock()
	need, small := check()
	if !need {
		return
	}
	w.mu.Lock()
	w.unjudged = false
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
	w.judge(false)
}

// judge counts the paused sandbox, and denies its commands if it is over its
// ceiling. Unless lenient, it kills them too. The caller holds w.judging.
func (w *Watch) judge(lenient bool) {
	judged := make(chan struct{})
	defer close(judged)
	w.mu.Lock()
	w.judged = judged
	w.mu.Unlock()

	resume := sync.OnceFunc(w.sandbox.pause())
	defer resume()
	punish := sync.OnceFunc(func() {
		w.sandbox.Deny()
		if !lenient {
			w.sandbox.Kill()
		}
	})
	c := w.begin()
	w.look(c)
	caught := w.walkWatching(c, punish)
	if !caught && !c.over() {
		// A count that failed proves nothing. The gauges stay up, so another follows.
		if c.err == nil {
			w.recordJudged(c)
		}
		return
	}
	punish()
	resume()

	// What the dying still wrote must not be held against the next command, and
	// their deleted files are gone with them.
	if !lenient && len(c.processes) > 0 {
		deadline := time.Now().Add(time.Second)
		for _, p := range c.processes {
			p.await(deadStates, deadline)
		}
		defer w.sandbox.pause()()
		after := w.begin()
		w.walk(w.ctx, after, true)
		if after.err == nil {
			c = after
		}
	}
	w.recordJudged(c)
}

// recordJudged records c over any survey that ended while it was taken.
func (w *Watch) recordJudged(c *count) {
	w.mu.Lock()
	w.counts++
	c.number = w.counts
	w.mu.Unlock()
	w.record(c)
}

// walkWatching walks a paused sandbox. A pause does not interrupt a single huge
// write, so it calls punish as soon as the open files alone pass the ceiling, and
// reports whether they did.
func (w *Watch) walkWatching(c *count, punish func()) (caught bool) {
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
	punish()
	<-walked
	return true
}
