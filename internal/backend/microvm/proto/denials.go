package proto

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

// A command's denials come with its exit status. A host that wants them sooner, or those of a
// process that outlives its command, also collects the guest's backlog now and then. So no call
// stays open, and a host that does not ask pays nothing.

const (
	denialsVersion = 5
	collectEvery   = 250 * time.Millisecond
)

// lateDenial is one entry of a backlog. Process is 0 if the command is not known.
type lateDenial struct {
	Process uint64
	Denial  denial
}

// backlog is the denials that the host has not collected yet.
type backlog struct {
	mu sync.Mutex
	// processes has the host's number for each command, at Command.ID - 1. The host's numbers cannot
	// serve as IDs, since a fork's host counts from 1 again.
	processes []uint64
	list      []lateDenial
	more      int
}

// enrol returns the Command.ID for one of the host's processes.
func (b *backlog) enrol(process uint64) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.processes = append(b.processes, process)
	return len(b.processes)
}

// Denied is the backend.Watch.Denied for the guest's session.
func (s *Server) Denied(command int, d spec.Denial) {
	b := &s.backlog
	b.mu.Lock()
	defer b.mu.Unlock()
	var process uint64
	if command > 0 {
		process = b.processes[command-1]
	}
	d.Count = max(d.Count, 1)
	i := slices.IndexFunc(b.list, func(o lateDenial) bool {
		return o.Process == process && o.Denial.Kind == d.Kind && o.Denial.Name == d.Name && o.Denial.Detail == d.Detail
	})
	switch {
	case i >= 0:
		b.list[i].Denial.Count += d.Count
	case len(b.list) == spec.MaxDenials-1:
		b.more += d.Count
	default:
		b.list = append(b.list, lateDenial{process, packDenial(d)})
	}
}

func (b *backlog) take() (list []lateDenial) {
	b.mu.Lock()
	defer b.mu.Unlock()
	list = b.list
	if b.more > 0 {
		list = append(list, lateDenial{Denial: denial{Kind: spec.DeniedMore, Name: "further denials", Count: b.more}})
	}
	b.list, b.more = nil, 0
	return list
}

// forget is for a new host, to which the earlier one's commands and denials mean nothing.
func (b *backlog) forget() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.processes)
	b.list, b.more = nil, 0
}

// collector is the host's end of a backlog.
type collector struct {
	watch    backend.Watch
	commands sync.Map   // a process's number, to its Command.ID
	turn     sync.Mutex // held from asking to telling, so that an exit cannot overtake its denials
}

// Observe has watch hear of the guest's denials, until the client is done. Call it after Open or
// Adopt, and before Start. A guest before protocol 5 tells of them only when their command exits.
func (c *Client) Observe(watch backend.Watch) {
	c.collector.watch = watch
	if watch.Denied == nil || c.version < denialsVersion {
		return
	}
	go func() {
		for {
			select {
			case <-c.Done():
				return
			case <-time.After(collectEvery):
				_ = c.collect() // the backlog waits for the next try
			}
		}
	}()
}

func (c *Client) collect() error {
	c.collector.turn.Lock()
	defer c.collector.turn.Unlock()
	r, err := c.askPromptly(context.Background(), &request{Op: opDenials})
	if err != nil {
		return err
	}
	if len(r.Denials) > spec.MaxDenials {
		return c.rejectReply(violation("too many denials"))
	}
	for _, late := range r.Denials {
		d, err := late.Denial.unpack(&c.policy)
		if err != nil {
			return c.rejectReply(err)
		}
		known, _ := c.collector.commands.Load(late.Process)
		command, _ := known.(int)
		c.collector.watch.Denied(command, d)
	}
	return nil
}

// tellDenials makes sure that the watcher has heard of the denials in a command's exit status.
func (c *Client) tellDenials(command int, denials []spec.Denial) {
	watch := c.collector.watch
	if watch.Denied == nil || len(denials) == 0 || c.version >= denialsVersion && c.collect() == nil {
		return
	}
	for _, d := range denials {
		watch.Denied(command, d)
	}
}
