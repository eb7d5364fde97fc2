package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/rootfs"
)

// windDown is how long the calls in progress get to end, after the client has left.
const windDown = time.Second

// calls is what the server knows of its calls, for when the client leaves.
type calls struct {
	serving context.Context // ends when the client leaves
	left    time.Time
	writing atomic.Int32 // calls in progress that can change files
	// applies says that the files will be applied, so that it matters which command wrote each.
	applies bool

	mu       sync.Mutex
	cutShort []period // the commands that did not run to their end
	// Of those, the agent has seen this many, and run another command since.
	seen int
}

type period struct{ start, end time.Time }

// mark returns the time. Where it matters, it then waits up to a tick of the
// kernel's clock, so that every later write is stamped after that time.
func (c *calls) mark() time.Time {
	now := time.Now()
	if c.applies {
		changes.AwaitFileClock(now)
	}
	return now
}

// run runs a command that can change files.
func (c *calls) run(do func() (*sandbox.Result, error)) (*sandbox.Result, error) {
	c.writing.Add(1)
	defer c.writing.Add(-1)
	start := c.mark()
	res, err := do()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case res == nil:
	case err != nil || res.Reason != sandbox.Exited && res.Reason != sandbox.Signaled:
		c.cutShort = append(c.cutShort, period{start, c.mark()})
	case c.serving.Err() == nil:
		c.seen = len(c.cutShort)
	}
	return res, err
}

// obstacle says why files must not land, or is empty. Any change by a command that
// was cut short is one, but once the agent has carried on, only a change that would
// replace the host's content. For an image, landing is nil.
func (c *calls) obstacle(landing *rootfs.Changes) string {
	const cutShort = "a command was cut short"
	c.mu.Lock()
	defer c.mu.Unlock()
	set := (*changes.Set)(landing)
	wrote := func(p period) bool { return set == nil || set.WrittenSince(p.start) }
	if c.writing.Load() > 0 || slices.ContainsFunc(c.cutShort[c.seen:], wrote) {
		return cutShort
	}
	if set == nil {
		return ""
	}
	for _, p := range c.cutShort {
		if paths := set.WrittenBetween(p.start, p.end); len(paths) > 0 {
			return cutShort + " after writing to " + changes.Some(paths)
		}
	}
	return ""
}

// serve returns soon after the client has left, or ctx has ended.
func (t *tools) serve(ctx context.Context) {
	var stop context.CancelFunc
	t.serving, stop = context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer stop()
		// Its error says only how the client left.
		_ = t.server().Run(ctx, newLineTransport(os.Stdin, os.Stdout, stop))
	}()
	<-t.serving.Done()
	t.left = time.Now()
	losePatience() // a client that has left may not read standard error either
	// The SDK waits for every call, and for a client that no longer reads its answers.
	select {
	case <-ended:
	case <-time.After(windDown):
	}
}

// guard ends each call when the client leaves, and keeps a panic to its own call.
func (c *calls) guard(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (res mcp.Result, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				res, err = nil, fmt.Errorf("%s failed: %v", method, cause)
			}
		}()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.serving, cancel)()
		return next(ctx, method, req)
	}
}
