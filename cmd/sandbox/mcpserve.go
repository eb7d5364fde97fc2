package main

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/changes"
	"github.com/sandbox/sandbox/rootfs"
)

// windDown is how long the calls in progress get to end, after the client has left.
const windDown = time.Second

// calls is what the server knows of its calls, for when the client leaves.
type calls struct {
	serving context.Context // ends when the client leaves
	left    time.Time
	writing atomic.Int32 // calls in progress that can change files
	// cutShort is when the last command to end began, if it did not run to its end.
	cutShort atomic.Pointer[time.Time]
}

// run runs a command that can change files.
func (c *calls) run(do func() (*sandbox.Result, error)) (*sandbox.Result, error) {
	c.writing.Add(1)
	defer c.writing.Add(-1)
	began := time.Now()
	changes.Settle(began)
	res, err := do()
	switch {
	case res == nil:
	case err != nil || res.Reason != sandbox.Exited && res.Reason != sandbox.Signaled:
		// Of several, the first to begin may have written the most.
		if earlier := c.cutShort.Load(); earlier == nil || earlier.After(began) {
			c.cutShort.Store(&began)
		}
	case c.serving.Err() == nil:
		c.cutShort.Store(nil) // the agent has seen what happened, and carried on
	}
	return res, err
}

// obstacle says why files must not land, or is empty. A command that was cut short
// is none for changes that are all older than it. For an image, landing is nil.
func (c *calls) obstacle(landing *rootfs.Changes) string {
	began := c.cutShort.Load()
	if c.writing.Load() > 0 || began != nil && (landing == nil || (*changes.Set)(landing).WrittenSince(*began)) {
		return "a command was cut short"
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
