package client

import (
	"context"
	"errors"
	"sync"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// resident is the forker that all of this process's helpers come from.
var resident = struct {
	turn   chan struct{} // held while forker is used; a channel, so that a context can end the wait
	forker *forker       // nil if there is none

	mu      sync.Mutex
	holders int
}{turn: make(chan struct{}, 1)}

// Hold keeps a forker running until release is called, so that Start need not execute one for
// each helper. It starts the forker at once, which can then get ready while the caller does.
// release may be called more than once.
func Hold() (release func()) {
	release = hold()
	select {
	case resident.turn <- struct{}{}:
		if resident.forker == nil && Usable() == nil {
			resident.forker, _ = startForker(nil) // Start tries again, and reports the error
		}
		endTurn()
	default: // it is in use, and so is there
	}
	return release
}

func hold() (release func()) {
	resident.mu.Lock()
	defer resident.mu.Unlock()
	resident.holders++
	return sync.OnceFunc(func() {
		// Each user of the forker is a holder, so the last one need not wait for a turn.
		var last *forker
		resident.mu.Lock()
		if resident.holders--; resident.holders == 0 {
			last, resident.forker = resident.forker, nil
		}
		resident.mu.Unlock()
		if last != nil {
			last.end()
		}
	})
}

func endTurn() { <-resident.turn }

// forkResident gets a helper from the resident forker. It replaces one that is dead or out of date.
func forkResident(ctx context.Context, request wire.Fork) (c child, err error) {
	defer hold()()
	select {
	case resident.turn <- struct{}{}:
		defer endTurn()
	case <-ctx.Done():
		return child{}, ctx.Err()
	}
	if f := resident.forker; f != nil {
		c, err = f.fork(ctx, request, true)
		if !f.ended {
			return c, err
		}
		resident.forker = nil
		if !errors.Is(err, errOutdated) && !errors.Is(err, ErrHelperGone) {
			return c, err
		}
	}
	f, err := startForker(nil)
	if err != nil {
		return child{}, err
	}
	c, err = f.fork(ctx, request, false)
	if !f.ended {
		resident.forker = f
	}
	return c, err
}
