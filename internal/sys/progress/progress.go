// Package progress tells the command line how far a long copy has come. The callback
// travels in the context, so that the public API needs no name for it.
package progress

import "context"

// Copy is the state of one copy. The totals are not known in advance, since counting
// would take a second walk of the tree.
type Copy struct {
	Files, Bytes int64 // copied so far
	// Done is set in the last report of a copy, whether it succeeded or not.
	Done bool
}

// Func receives reports. The reports of one copy come one at a time, perhaps thousands
// in a second, and the copy waits for each.
type Func func(Copy)

type key struct{}

// With returns a context under which copies report to f.
func With(ctx context.Context, f Func) context.Context { return context.WithValue(ctx, key{}, f) }

// From returns the context's callback, or one that does nothing.
func From(ctx context.Context) Func {
	if f, ok := ctx.Value(key{}).(Func); ok {
		return f
	}
	return func(Copy) {}
}
