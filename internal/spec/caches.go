package spec

import "context"

// Caches asks that what commands add to toolchain caches outlasts the process. It is for
// `sandbox run`, which has one sandbox at a time.
type Caches struct {
	// Base is the directory for the caches of all workspaces. If it is empty, nothing lasts.
	Base string
	// Discard removes this workspace's caches, and keeps no new ones.
	Discard bool
	// HomeLasts says that the private home lasts by itself, with the caches that lie in it.
	HomeLasts bool
}

type cachesKey struct{}

// WithCaches passes c to New.
func WithCaches(ctx context.Context, c Caches) context.Context {
	return context.WithValue(ctx, cachesKey{}, c)
}

// CachesOf returns what WithCaches put in ctx, or the zero value.
func CachesOf(ctx context.Context) Caches {
	c, _ := ctx.Value(cachesKey{}).(Caches)
	return c
}
