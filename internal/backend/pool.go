package backend

import (
	"context"
	"sync"
)

// Pool keeps unused sandboxes ready. Each is taken at most once.
type Pool[T interface{ Close() error }] struct {
	size   int
	create func(context.Context) (T, error)
	ready  chan T
	wake   chan struct{}
	cancel context.CancelFunc
	filler sync.WaitGroup
}

// NewPool returns a pool that keeps size sandboxes ready, in the background.
// With size 0 it only holds what Put gives it.
func NewPool[T interface{ Close() error }](size int, create func(context.Context) (T, error)) *Pool[T] {
	ctx, cancel := context.WithCancel(context.Background())
	p := &Pool[T]{size: size, create: create, ready: make(chan T, size+1), wake: make(chan struct{}, 1), cancel: cancel}
	if size > 0 {
		p.filler.Go(func() { p.fill(ctx) })
	}
	return p
}

func (p *Pool[T]) fill(ctx context.Context) {
	for {
		for len(p.ready) < p.size && ctx.Err() == nil {
			item, err := p.create(ctx)
			if err != nil {
				break // the next taker meets the same error, and has someone to tell
			}
			p.Put(item)
		}
		select {
		case <-p.wake:
		case <-ctx.Done():
			return
		}
	}
}

// Put adds an unused sandbox, or closes it when the pool is full.
func (p *Pool[T]) Put(item T) {
	select {
	case p.ready <- item:
	default:
		_ = item.Close()
	}
}

// Take returns a ready sandbox, if there is one. Call Refill afterwards.
func (p *Pool[T]) Take() (item T, ok bool) {
	select {
	case item = <-p.ready:
		return item, true
	default:
		return item, false
	}
}

// Refill replaces what was taken. It is apart from Take so that the work can
// wait until the taker's command has started.
func (p *Pool[T]) Refill() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// Close stops the filling and closes what is ready.
func (p *Pool[T]) Close() {
	p.cancel()
	p.filler.Wait()
	for item, ok := p.Take(); ok; item, ok = p.Take() {
		_ = item.Close()
	}
}
