// Package bridge gives packages agenttools and dockerfile the parts of a sandbox.Session that
// are not public. It cannot name that type, since the root package imports it to set Of.
package bridge

import (
	"context"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
)

// Handle is a *sandbox.Session.
type Handle interface{ Workdir() string }

// Of returns the inner side of a session.
var Of func(Handle) *Session

// Session is the inner side of a sandbox.Session.
type Session struct {
	Backend backend.Session
	Config  backend.Config
	// Timeout is that of sandbox.WithTimeout, or zero.
	Timeout time.Duration
	// Dir is the directory of a lasting session, or empty.
	Dir string
	// Virtual says that the session is a microVM.
	Virtual bool
	// Epoch grows when the caller restores a checkpoint, or applies the session's changes.
	Epoch func() uint64
	// Restore is the session's, except that it leaves Epoch as it is.
	Restore func(context.Context, *checkpoint.Checkpoint) error

	// Call runs do with a context that also ends when the session closes.
	Call func(ctx context.Context, do func(context.Context) error) error
	// FileCall is Call for a path inside, which do gets with its "~" expanded.
	FileCall func(ctx context.Context, op, name string, do func(context.Context, string) error) error
	// OnClose has Close call free, once every process is dead. If the session is closed
	// already, free is called at once.
	OnClose func(free func())
}

type shownKey struct{}

// ShowAs returns a context under which a command's events have args in place of its own
// arguments and variables. It is for a command that only wraps the one that a model asked for.
func ShowAs(ctx context.Context, args []string) context.Context {
	return context.WithValue(ctx, shownKey{}, args)
}

// Shown returns the args of ShowAs, or nil.
func Shown(ctx context.Context) []string {
	args, _ := ctx.Value(shownKey{}).([]string)
	return args
}
