package bridge

import (
	"context"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
)

// Options is the inner side of O, which is sandbox.Option.
type Options[O any] struct {
	// Resolve checks options as sandbox.New does, without a look at the host's layers.
	Resolve func([]O) (Policy, error)
	// Offline takes away whatever network the options before it give.
	Offline O
}

// Policy is what a list of options amounts to.
type Policy struct {
	backend.Config
	Timeout time.Duration // of sandbox.WithTimeout, or zero
	Virtual bool          // it asks for a microVM
}

var options any // an Options[sandbox.Option], which this package cannot name

// SetOptions is for the root package.
func SetOptions[O any](o Options[O]) { options = o }

// OptionsOf returns what the root package has set.
func OptionsOf[O any]() Options[O] { return options.(Options[O]) }

type lastKey struct{}

// AsLast returns a context under which Session.Run ends every process of the session before
// it returns. The session's files can then be saved, but no command may follow.
func AsLast(ctx context.Context) context.Context { return context.WithValue(ctx, lastKey{}, true) }

// IsLast reports whether ctx comes from AsLast.
func IsLast(ctx context.Context) bool { return ctx.Value(lastKey{}) != nil }
