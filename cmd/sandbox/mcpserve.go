package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// windDown is how long the calls in progress get to end, after the client has
// disconnected.
const windDown = time.Second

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

// progressInterval is the time between the progress notifications of a slow call.
const progressInterval = time.Second

// noteCalls is middleware for tool calls. It reports a slow one's progress to a client that
// asks for that, which shows the user that it lives, and makes some clients wait longer.
func (c *calls) noteCalls(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		call, isTool := req.(*mcp.CallToolRequest)
		if !isTool {
			return next(ctx, method, req)
		}
		c.called.Store(true)
		if token := call.Params.GetProgressToken(); token != nil {
			ticking, stop := context.WithCancel(ctx)
			var reporting sync.WaitGroup
			defer reporting.Wait() // no notification may follow the result
			defer stop()
			reporting.Go(func() {
				for elapsed := progressInterval; ; elapsed += progressInterval {
					select {
					case <-ticking.Done():
						return
					case <-time.After(progressInterval):
					}
					// A client that cannot hear this cannot hear the result either.
					_ = call.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
						ProgressToken: token, Progress: elapsed.Seconds(), Message: fmt.Sprintf("%s has run for %v", call.Params.Name, elapsed),
					})
				}
			})
		}
		return next(ctx, method, req)
	}
}
