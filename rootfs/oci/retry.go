package oci

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// These bound the retries for one token, manifest or blob. The retries of
// go-containerregistry are left off: they ignore Retry-After, keep sleeping after a
// cancellation, and do not cover reading the body.
const (
	maxTries   = 6 // in a row that bring no new byte
	firstWait  = 500 * time.Millisecond
	maxWaiting = 5 * time.Minute // in all
)

// transientError is a failure that is worth retrying.
type transientError struct {
	error
	after time.Duration // as Retry-After asked, or 0
}

func (e *transientError) Unwrap() error { return e.error }

// wait is a variable so that tests can skip the waiting.
var wait = func(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// backoff spaces out the retries of one request.
type backoff struct {
	failures int // since the last progress
	waited   time.Duration
}

// pause waits until a failed try may be repeated, or returns the error to give
// up with.
func (b *backoff) pause(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failure, ok := errors.AsType[*transientError](err)
	if !ok {
		return err
	}
	delay := max(firstWait<<b.failures, failure.after)
	b.failures++
	switch {
	case b.failures == maxTries:
		return fmt.Errorf("%w; gave up after %d tries", failure.error, maxTries)
	case delay > maxWaiting-b.waited:
		return fmt.Errorf("%w; a wait of %v would pass the limit of %v in all, so try again later", failure.error, delay, maxWaiting)
	}
	b.waited += delay
	return wait(ctx, delay)
}

// retry calls try until it succeeds, fails with a permanent error, or reaches the
// limits.
func retry[T any](ctx context.Context, try func() (T, error)) (T, error) {
	var b backoff
	for {
		result, err := try()
		if err == nil {
			return result, nil
		}
		if err := b.pause(ctx, err); err != nil {
			return result, err
		}
	}
}
