package spec

import "context"

type followsKey struct{}

// WithCommandNext tells New that its caller runs one command at once, and reports
// that command's failure as it would New's. New then need not rehearse a command's
// start. It is for `sandbox run`, which pays for New every time.
func WithCommandNext(ctx context.Context) context.Context {
	return context.WithValue(ctx, followsKey{}, true)
}

// CommandIsNext reports whether ctx comes from WithCommandNext.
func CommandIsNext(ctx context.Context) bool { return ctx.Value(followsKey{}) != nil }
