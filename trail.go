package sandbox

import (
	"context"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/agent/bridge"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/events"
)

// maxEventList is how many bytes of arguments or paths an event keeps.
const maxEventList = 64 << 10

// trail makes the events of one session. A nil one, for a Sandbox without observers, does
// nothing.
type trail struct {
	to      *audience
	session string
	opening context.Context

	mu       sync.Mutex // also puts the events in order
	masks    events.Masks
	commands int
	running  int
	closing  *Event // the close, which waits for the exits

	denials, refused, allowed events.Budget
	dropped                   int // by those budgets, since the last event
}

// open begins the trail of a session. Its close must follow.
func (a *audience) open(ctx context.Context, session string) *trail {
	if a == nil {
		return nil
	}
	t := &trail{to: a, session: session, opening: ctx, masks: a.masks}
	a.trails.Add(1)
	t.send(Event{Kind: EventOpen, ctx: ctx}, events.Vital)
	return t
}

// send completes an event and passes it on. The caller holds mu.
func (t *trail) send(e Event, rank events.Rank) {
	e.Time, e.Session = time.Now(), t.session
	if t.dropped > 0 {
		t.to.send(Event{Kind: EventDropped, Time: e.Time, Session: t.session, Count: t.dropped, ctx: t.opening}, rank)
		t.dropped = 0
	}
	e.Dir, e.Error = t.masks.Hide(e.Dir), t.masks.Hide(e.Error)
	e.Args, e.Paths = t.masks.HideAll(e.Args, maxEventList), t.masks.HideAll(e.Paths, maxEventList)
	t.to.send(e, rank)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// start returns the command's number, or 0 if the session's trail has ended.
func (t *trail) start(ctx context.Context, cmd *Cmd) int {
	if t == nil {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closing != nil {
		return 0
	}
	t.commands++
	t.running++
	args := bridge.Shown(ctx)
	if args == nil {
		args, t.masks = cmd.Args, t.masks.WithVariables(cmd.Env)
	}
	t.send(Event{Kind: EventStart, Command: t.commands, Args: args, Dir: cmd.Dir, ctx: ctx}, events.Vital)
	return t.commands
}

// exit follows start. r is nil if the command could not be started.
func (t *trail) exit(ctx context.Context, command int, r *Result, err error) {
	if command == 0 {
		return
	}
	e := Event{Kind: EventExit, Command: command, Error: errorText(err), ctx: ctx}
	if r != nil {
		e.ExitCode, e.Reason, e.Usage = r.ExitCode, r.Reason, r.Usage
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.send(e, events.Vital)
	t.running--
	t.closeIfDone()
}

func (t *trail) close(err error) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closing = &Event{Kind: EventClose, Error: errorText(err), ctx: t.opening}
	t.closeIfDone()
}

func (t *trail) closeIfDone() {
	if t.closing != nil && t.running == 0 {
		t.send(*t.closing, events.Vital)
		t.to.trails.Done()
	}
}

// spend reports whether a budget admits one more event. The caller holds mu.
func (t *trail) spend(b *events.Budget) bool {
	if b.Spend(time.Now()) {
		return true
	}
	t.dropped++
	return false
}

func (t *trail) denied(command int, d spec.Denial) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.spend(&t.denials) {
		return
	}
	if command == 0 && t.commands == 1 {
		command = 1
	}
	hide := t.masks.Hide
	denial := &Denial{d.Kind, hide(d.Name), max(d.Count, 1), hide(d.Detail), hide(d.Advice.Go()), t.masks.HideAll(d.Advice.Flag(), maxEventList)}
	t.send(Event{Kind: EventDenial, Command: command, Denial: denial, ctx: t.opening}, events.Refusal)
}

func (t *trail) decided(d gateway.Decision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	budget, rank := &t.refused, events.Refusal
	if d.Allowed {
		budget, rank = &t.allowed, events.Traffic
	}
	if !t.spend(budget) {
		return
	}
	for _, text := range []*string{&d.Host, &d.Rule, &d.Reason, &d.Method, &d.Path} {
		*text = t.masks.Hide(*text)
	}
	e := Event{Kind: EventNetwork, Network: (*NetworkDecision)(&d), ctx: t.opening}
	// To find the process behind each connection would slow all of them down.
	if t.commands == 1 {
		e.Command = 1
	}
	t.send(e, rank)
}

// called tells of a Checkpoint or a Restore, unless the session's close has been told of.
func (t *trail) called(ctx context.Context, kind EventKind, start time.Time, err error) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closing == nil || t.running > 0 {
		t.send(Event{Kind: kind, Duration: time.Since(start), Error: errorText(err), ctx: ctx}, events.Vital)
	}
}

func (t *trail) applied(ctx context.Context, start time.Time, dir string, list []changes.Change, err error) {
	e := Event{Kind: EventApply, Dir: dir, Count: len(list), Duration: time.Since(start), Error: errorText(err), ctx: ctx}
	for _, c := range list {
		e.Paths = append(e.Paths, c.Path)
	}
	t.mu.Lock()
	t.send(e, events.Vital)
	t.mu.Unlock()
	// Changes outlive their Sandbox, and then no Close is left to wait for the observers.
	if t.to.closed.Load() {
		t.to.flush(time.Now().Add(flushPatience))
	}
}
