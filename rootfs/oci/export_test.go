package oci

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"
)

func SetPatience(t *testing.T, d time.Duration) {
	old := patience
	patience = d
	t.Cleanup(func() { patience = old })
}

// Wait is the real wait between two tries.
var Wait = wait

func SetWait(t *testing.T, f func(context.Context, time.Duration) error) {
	old := wait
	wait = f
	t.Cleanup(func() { wait = old })
}

// SkipWaits makes retries immediate. Its result lists the waits that were due.
func SkipWaits(t *testing.T) func() []time.Duration {
	var mu sync.Mutex
	var waits []time.Duration
	SetWait(t, func(ctx context.Context, d time.Duration) error {
		mu.Lock()
		defer mu.Unlock()
		waits = append(waits, d)
		return ctx.Err()
	})
	return func() []time.Duration {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(waits)
	}
}
