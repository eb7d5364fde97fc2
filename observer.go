package sandbox

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/scrub"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/events"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// WithObserver calls observe with each [Event] of every session and command, as it happens. Calls
// come in order, one at a time, from a goroutine of their own. Repeat the option for more
// observers, none of which waits for another. By default there is none.
//
// No command ever waits for an observer. If one falls far behind or panics, or a command
// causes a flood of events, an [EventDropped] counts what was left out. [Sandbox.Close] waits
// up to five seconds for the observers to catch up.
func WithObserver(observe func(Event)) Option {
	return namedOption(spec.WithObserver, func(c *config) error {
		if observe == nil {
			return errors.New("the observer is nil")
		}
		c.observers = append(c.observers, observe)
		return nil
	})
}

// WithEventLog appends each [Event] to a file, as a line of JSON. The file gets mode 0600, and
// must be new, empty or such a log. [Sandbox.Close] reports a failure to write. A second
// WithEventLog replaces the first. By default no log is written.
//
// The file is an audit trail, so [New] fails with [ErrConflict] if it lies in the workspace,
// or anywhere else that the policy lets commands write.
func WithEventLog(path string) Option {
	return namedOption(spec.WithEventLog, func(c *config) (err error) {
		c.eventLog, err = pathname.OnHost(path)
		return err
	})
}

// flushPatience is how long Close waits for the observers.
const flushPatience = 5 * time.Second

// audience is the observers of a Sandbox. A nil one stands for none.
type audience struct {
	queues []*events.Queue[Event]
	masks  events.Masks
	log    *events.Log
	logger *slog.Logger

	trails sync.WaitGroup // those that have not told of their close
	closed atomic.Bool
}

func newAudience(c *config, report Report) (*audience, error) {
	if len(c.observers) == 0 && c.eventLog == "" {
		return nil, nil
	}
	var secrets []string
	for _, s := range c.secrets {
		for _, form := range scrub.Forms(s.Value.Reveal()) {
			secrets = append(secrets, s.Env+"="+form)
		}
	}
	a := &audience{masks: events.NewMasks(secrets, c.Env), logger: c.logger}
	observers := slices.Clip(c.observers)
	if c.eventLog != "" {
		var err error
		if a.log, err = c.openEventLog(report); err != nil {
			return nil, fmt.Errorf("%s: %w", spec.WithEventLog, err)
		}
		observers = append(observers, func(e Event) {
			line, _ := e.MarshalJSON() // every event has that form
			a.log.Write(line)
		})
	}
	for _, observe := range observers {
		a.queues = append(a.queues, &events.Queue[Event]{
			Observe:   observe,
			Lost:      func(n int) Event { return Event{Kind: EventDropped, Time: time.Now(), Count: n} },
			StandsFor: Event.standsFor,
			Panicked:  sync.OnceFunc(func() { c.logger.Error("sandbox: an observer panicked, and misses that event") }),
		})
	}
	return a, nil
}

func (c *config) openEventLog(report Report) (*events.Log, error) {
	var writable []string
	// Changes to a copy-on-write workspace count too, since Apply makes them real.
	if w := c.Workspace; w != nil && !w.InImage {
		writable = append(writable, w.Dir)
	}
	for _, g := range slices.Concat(c.Grants, c.Landlock.Paths) {
		if g.Access == spec.ReadWrite {
			writable = append(writable, g.Path)
		}
	}
	ownRoot := report.Layer(Namespaces).Enforced || report.Layer(MicroVM).Enforced
	if c.HostScratch && !ownRoot {
		writable = append(writable, "/tmp", "/dev/shm")
	}
	if !ownRoot && !report.Layer(Landlock).Enforced {
		c.warn("no layer keeps commands from the host's files, so they can rewrite the event log")
	} else if through := events.Exposure(c.eventLog, writable); through != "" {
		return nil, spec.Conflict(fmt.Sprintf("commands could rewrite %s, since they may write to %s; name a file outside it", c.eventLog, through))
	}
	return events.OpenLog(c.eventLog)
}

// send gives each observer a copy of its own.
func (a *audience) send(e Event, rank events.Rank) {
	size := len(e.Dir) + len(e.Error)
	for _, text := range slices.Concat(e.Args, e.Paths) {
		size += len(text) + 16
	}
	for _, q := range a.queues[1:] {
		q.Put(e.clone(), rank, size)
	}
	a.queues[0].Put(e, rank, size)
}

func (e Event) standsFor() int {
	if e.Kind == EventDropped {
		return e.Count
	}
	return 1
}

func (e Event) clone() Event {
	e.Args, e.Paths = slices.Clone(e.Args), slices.Clone(e.Paths)
	if e.Denial != nil {
		e.Denial = new(*e.Denial)
		e.Denial.Flag = slices.Clone(e.Denial.Flag)
	}
	if e.Network != nil {
		e.Network = new(*e.Network)
	}
	return e
}

// flush waits for the observers.
func (a *audience) flush(deadline time.Time) {
	for _, q := range a.queues {
		if lost := q.Flush(deadline); lost > 0 {
			a.logger.Warn("sandbox: an observer did not catch up in time", "dropped", lost)
		}
	}
}

// close follows the Close of every session, whose commands may not have reported their exits yet.
func (a *audience) close() error {
	if a == nil {
		return nil
	}
	deadline := time.Now().Add(flushPatience)
	ended := make(chan struct{})
	go func() {
		a.trails.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(flushPatience):
	}
	a.closed.Store(true)
	a.flush(deadline)
	return a.log.Close()
}
