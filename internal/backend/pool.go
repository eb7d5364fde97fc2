package backend

import (
	"context"
	"sync"
)

// Spare is a sandbox that no command has used.
type Spare interface {
	// Alive is false once the sandbox has died, as by a kill from outside.
	Alive() bool
	Close() error
}

// Pool keeps spare sandboxes ready. Each is taken at most once.
type Pool[T Spare] struct {
	size   int
	create func(context.Context) (T, error)
	ready  chan T
	wake   chan struct{}
	cancel context.CancelFunc
	filler sync.WaitGroup
}

// NewPool returns a pool that keeps size sandboxes ready, in the background.
// With size 0 it only holds what Put gives it.
func NewPool[T Spare](size int, create func(context.Context) (T, error)) *Pool[T] {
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
				break // the next Open makes its own sandbox, meets the same error, and returns it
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

// Take returns a live sandbox, if the pool has one. Call Refill afterwards.
func (p *Pool[T]) Take() (item T, ok bool) {
	for {
		select {
		case spare := <-p.ready:
			if spare.Alive() {
				return spare, true
			}
			_ = spare.Close()
		default:
			return item, false
		}
	}
}

// TakeOr is Take, but calls create if the pool is empty.
func (p *Pool[T]) TakeOr(ctx context.Context, create func(context.Context) (T, error)) (T, error) {
	if spare, ok := p.Take(); ok {
		return spare, nil
	}
	return create(ctx)
}

// Refill replaces what was taken. It is separate from Take, so that making the next
// sandbox does not slow down the start of the taker's command.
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
