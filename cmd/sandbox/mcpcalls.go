package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/rootfs"
)

// calls tracks the tool calls. When the client disconnects, it decides whether an
// interrupted command may have left files half written.
type calls struct {
	serving context.Context // ends when the client disconnects
	left    time.Time       // when it disconnected
	writing atomic.Int32    // calls in progress that can change files
	called  atomic.Bool     // the client has called a tool
	// applies is set by --apply. It then matters which command wrote each file.
	applies bool

	mu       sync.Mutex
	cutShort []period // when each interrupted command ran
	// seen counts the entries of cutShort after which the agent completed another
	// command, and so had a chance to repair their damage.
	seen int

	jobs     map[int]time.Time // when each job started, until it is known to have ended
	jobsCut  []period          // when each interrupted job ran
	complete []period          // when each call ran that was not interrupted, in the order of their ends
}

type period struct{ start, end time.Time }

// ending is what became of a call that can change files.
type ending struct {
	cutShort bool
	command  bool // it was a command, and ran to its end
	job      int  // it goes on as this job
}

func endingOf(res *sandbox.Result, err error) ending {
	if res == nil {
		return ending{cutShort: errors.Is(err, context.Canceled)}
	}
	whole := err == nil && (res.Reason == sandbox.Exited || res.Reason == sandbox.Signaled)
	return ending{cutShort: !whole, command: whole}
}

// mark returns the current time. The kernel stamps files with a coarse clock, so
// with --apply, mark waits up to one tick to ensure that every later write gets a
// later timestamp.
func (c *calls) mark() time.Time {
	now := time.Now()
	if c.applies {
		changes.AwaitFileClock(now)
	}
	return now
}

// begin records the start of a call that can change files.
func (c *calls) begin() (ended func(ending)) {
	c.writing.Add(1)
	start := c.mark()
	return func(e ending) {
		defer c.writing.Add(-1)
		c.mu.Lock()
		defer c.mu.Unlock()
		switch {
		case e.job != 0:
			c.jobs[e.job] = start
		case e.cutShort:
			c.cutShort = append(c.cutShort, period{start, c.mark()})
		case c.applies:
			c.complete = append(c.complete, period{start, time.Now()})
		}
		if e.command && c.serving.Err() == nil {
			c.seen = len(c.cutShort)
		}
	}
}

// jobEnded records that a job has ended, or is about to be ended with the server.
func (c *calls) jobEnded(job int, interrupted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if start, ok := c.jobs[job]; ok && interrupted {
		c.jobsCut = append(c.jobsCut, period{start, c.mark()})
	}
	delete(c.jobs, job)
}

// obstacle returns the reason why the changes must not be applied, or "". Any write
// by an interrupted command is such a reason. Once the agent has completed another
// command, only a write that would replace a host file's content still is. For
// saving an image, pass nil.
//
// A job is often a server, which the agent edits beside and never means to finish. So what is
// written while another call runs counts as that call's.
func (c *calls) obstacle(pending *rootfs.Changes) string {
	const cutShort = "a command was cut short"
	c.mu.Lock()
	defer c.mu.Unlock()
	set := (*changes.Set)(pending)
	wrote := func(p period) bool { return set == nil || set.WrittenSince(p.start) }
	if c.writing.Load() > 0 || slices.ContainsFunc(c.cutShort[c.seen:], wrote) {
		return cutShort
	}
	if set == nil {
		return ""
	}
	suspect := slices.Clone(c.cutShort)
	for _, p := range c.jobsCut {
		suspect = append(suspect, p.without(c.complete)...)
	}
	for _, p := range suspect {
		if paths := set.WrittenBetween(p.start, p.end); len(paths) > 0 {
			return cutShort + " after writing to " + changes.Some(paths)
		}
	}
	return ""
}

// without returns the parts of p that none of the others covers. Those are in the order of their ends.
func (p period) without(others []period) (parts []period) {
	for _, other := range slices.Backward(others) {
		if other.end.Before(p.start) {
			break
		}
		if other.end.Before(p.end) {
			parts = append(parts, period{other.end, p.end})
		}
		if other.start.Before(p.end) {
			p.end = other.start
		}
	}
	return append(parts, p)
}
