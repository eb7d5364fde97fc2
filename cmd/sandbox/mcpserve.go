package main

import (
	"context"
	"errors"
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

// windDown is how long the calls in progress get to end, after the client has
// disconnected.
const windDown = time.Second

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
}

type period struct{ start, end time.Time }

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

// obstacle returns the reason why the changes must not be applied, or "". Any write
// by an interrupted command is such a reason. Once the agent has completed another
// command, only a write that would replace a host file's content still is. For
// saving an image, pass nil.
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
	for _, p := range c.cutShort {
		if paths := set.WrittenBetween(p.start, p.end); len(paths) > 0 {
			return cutShort + " after writing to " + changes.Some(paths)
		}
	}
	return ""
}

// serve runs the server. It returns soon after the client disconnects or ctx ends.
func (t *tools) serve(ctx context.Context) {
	var stop context.CancelFunc
	t.serving, stop = context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer stop()
		// The error only says how the client disconnected.
		_ = t.server().Run(ctx, newLineTransport(os.Stdin, os.Stdout, stop))
	}()
	<-t.serving.Done()
	t.left = time.Now()
	beginShutdown() // the client may have stopped reading standard error too
	// Do not wait for the SDK indefinitely: it waits for every call, and blocks if the
	// client no longer reads its answers.
	select {
	case <-ended:
	case <-time.After(windDown):
	}
}

// guard is middleware that cancels each call when the client disconnects, and turns
// a panic into an error of that one call.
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

// syncFirst is middleware that takes in the host's edits before each tool call. If that
// fails the call still runs, since it may be the cure, and its result says so.
func (t *tools) syncFirst(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if _, isTool := req.(*mcp.CallToolRequest); !isTool {
			return next(ctx, method, req)
		}
		t.called.Store(true)
		if !copyOnWrite(t.policy) {
			return next(ctx, method, req)
		}
		errSync := t.session.Sync(ctx)
		res, err := next(ctx, method, req)
		// A note on every call would only be noise in a sandbox that can never sync.
		if result, ok := res.(*mcp.CallToolResult); ok && result != nil && errSync != nil && !errors.Is(errSync, errors.ErrUnsupported) {
			note := fmt.Sprintf("[the user's latest edits may be missing here: %.500s]", message(errSync))
			result.Content = append(result.Content, &mcp.TextContent{Text: note})
		}
		return res, err
	}
}
