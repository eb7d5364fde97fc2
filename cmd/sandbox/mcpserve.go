package main

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// windDown is how long the calls in progress get to end, after the client has left.
const windDown = time.Second

// calls is what the server knows of its calls, for when the client leaves.
type calls struct {
	serving context.Context // ends when the client leaves
	left    time.Time
	writing atomic.Int32 // calls in progress that can change files
	// canceled says that the last command to end was canceled.
	canceled atomic.Bool
}

func (c *calls) noteEnd(canceled bool) {
	// Once the client has left, a command that ends well makes up for no other.
	if canceled || c.serving.Err() == nil {
		c.canceled.Store(canceled)
	}
}

// cutShort reports whether the files may be half written.
func (c *calls) cutShort() bool { return c.writing.Load() > 0 || c.canceled.Load() }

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
