package proto

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"sync"
	"time"
)

const (
	// suspendVersion is the first version whose guests can be suspended, or synced.
	suspendVersion = 3
	// maxInFlight limits the bytes that a guest may say are on their way to the host.
	maxInFlight = 256 << 20
)

// openCalls are the host's calls that have to outlast a snapshot.
type openCalls struct {
	beginning sync.WaitGroup // calls that have not sent their whole request yet

	mu      sync.Mutex
	byID    map[uint64]*parkable
	lastID  uint64
	resumed chan struct{} // closed at the end of a suspension; nil outside one
	since   time.Time     // of this suspension
	before  time.Duration // of all earlier ones
}

// enter waits while the guest is suspended. Unless it fails, the caller has to call
// beginning.Done.
func (o *openCalls) enter(ctx context.Context) error {
	for {
		o.mu.Lock()
		resumed := o.resumed
		if resumed == nil {
			o.beginning.Add(1)
		}
		o.mu.Unlock()
		if resumed == nil {
			return nil
		}
		select {
		case <-resumed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (o *openCalls) add(p *parkable) (id uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byID == nil {
		o.byID = map[uint64]*parkable{}
	}
	o.lastID++
	o.byID[o.lastID] = p
	return o.lastID
}

func (o *openCalls) remove(id uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.byID, id)
}

// suspend makes new calls wait until resume, and returns those that are open.
func (o *openCalls) suspend() map[uint64]*parkable {
	o.mu.Lock()
	o.resumed, o.since = make(chan struct{}), time.Now()
	o.mu.Unlock()
	o.beginning.Wait()
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.byID)
}

func (o *openCalls) resume() {
	o.mu.Lock()
	defer o.mu.Unlock()
	close(o.resumed)
	o.resumed, o.before = nil, o.before+time.Since(o.since)
}

// suspendedFor returns for how long the guest has been suspended in all, and whether
// it still is.
func (o *openCalls) suspendedFor() (total time.Duration, still bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.resumed == nil {
		return o.before, false
	}
	return o.before + time.Since(o.since), true
}

// CheckHistory returns a conflict if the guest is too old for Suspend, Adopt, Flush and
// Update. what names the user's call.
func (c *Client) CheckHistory(what string) error { return c.needs(suspendVersion, what) }

// Flush returns once all that commands have written is on the guest's disk.
func (c *Client) Flush(ctx context.Context) error {
	_, err := c.ask(ctx, &request{Op: opFlush})
	return err
}

// Suspend calls snapshot while the guest's commands are frozen and no connection to
// it is open. Afterwards every call carries on where it was, also if snapshot fails.
// Only one Suspend may run at a time.
//
// It takes no context, because a guest that is left half suspended is lost.
func (c *Client) Suspend(snapshot func() error) error {
	if err := c.CheckHistory("Checkpoint"); err != nil {
		return err
	}
	open := c.calls.suspend()
	defer c.calls.resume()
	unread := 0
	for _, p := range open {
		unread += p.unread()
	}
	if unread > maxUnread {
		return errUnread
	}
	var counts []callCount
	var held []*parkable
	for id, p := range open {
		if sent, ok := p.hold(); ok {
			counts, held = append(counts, callCount{Call: id, Sent: sent}), append(held, p)
		}
	}
	defer func() {
		for _, p := range held {
			p.release()
		}
	}()
	if err := c.promptly("park its calls", func() error { return c.park(counts, held) }); err != nil {
		return err
	}
	errSnapshot := snapshot()
	if err := c.carryOn(counts, held); err != nil {
		c.Fail(fmt.Errorf("the guest did not carry on after a snapshot: %w", err))
		return c.Err()
	}
	return errSnapshot
}

// promptly gives up on a suspended guest unless do returns in time. A watchdog would
// wait for the suspension's end.
func (c *Client) promptly(what string, do func() error) error {
	defer time.AfterFunc(c.patience, func() { c.hangs(what) }).Stop()
	return do()
}

// park has the guest freeze its commands and hold its calls, and then drains and
// closes their connections. After an error, either nothing has been parked, or the
// client has given up on the guest.
func (c *Client) park(counts []callCount, held []*parkable) error {
	k, err := c.begin(c.life, &request{Op: opPark, Calls: counts})
	if err != nil {
		return err
	}
	defer k.close()
	r, err := k.await()
	if err != nil {
		return err
	}
	if len(r.Sent) != len(held) {
		return k.broken(violation("counts for %d calls in place of %d", len(r.Sent), len(held)))
	}
	room, deadline := uint64(maxInFlight), time.Now().Add(c.patience)
	for i, p := range held {
		size := p.missing(r.Sent[i])
		if size > room {
			return k.broken(violation("an impossible count of bytes sent"))
		}
		room -= size
		if err := p.drain(size, deadline); err != nil {
			return k.broken(err)
		}
		p.disconnect()
	}
	return nil
}

// carryOn gives each parked call a new connection, and then lets the commands run.
func (c *Client) carryOn(counts []callCount, held []*parkable) error {
	for i, p := range held {
		if err := c.promptly("answer", func() error { return c.rejoin(counts[i].Call, p) }); err != nil {
			return err
		}
	}
	// Without new entropy, a snapshot would reveal this guest's next random numbers.
	return c.promptly("answer", func() error {
		_, err := c.ask(c.life, &request{Op: opWake, Entropy: newEntropy()})
		return err
	})
}

func (c *Client) rejoin(id uint64, p *parkable) error {
	k, err := c.begin(c.life, &request{Op: opRejoin, Call: id})
	if err != nil {
		return err
	}
	if _, err := k.await(); err != nil {
		k.close()
		return err
	}
	k.detach()
	k.forget()
	p.replace(k.conn, k.in)
	return nil
}

// Adopt takes over the session of a guest that was restored from a snapshot made
// during another client's Suspend, and lets its commands run again. setup has to be
// like the one that the guest was opened with. files replace those of the same paths
// that came with the grants.
//
// The guest drops the output of the commands that were running, and gives them no
// more input. It ends all other calls. With endCommands, it kills those commands instead.
func (c *Client) Adopt(ctx context.Context, setup *Setup, files map[string][]byte, endCommands bool) error {
	if err := c.CheckHistory("Resume"); err != nil {
		return err
	}
	c.policy = setup.Spec
	r, err := c.askPromptly(ctx, &request{Op: opAdopt, Entropy: newEntropy(), Files: files, EndCommands: endCommands})
	if err != nil {
		return err
	}
	return c.opened(setup, r)
}

func newEntropy() *Entropy {
	entropy := new(Entropy)
	rand.Read(entropy[:])
	return entropy
}
