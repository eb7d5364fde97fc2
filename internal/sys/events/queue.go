package events

import (
	"sync"
	"time"
)

// Rank says how much of a queue an event may fill. What a command can cause at will ranks low,
// so that a flood of it cannot crowd out the rest.
type Rank int

// The ranks.
const (
	Refusal Rank = iota + 2 // may fill half of a queue
	Traffic                 // three quarters
	Vital                   // all of it
)

// capacity is a queue's size, in units of weight. An event weighs one for each KiB that it
// has begun.
const capacity = 16384

// Queue calls one observer with events of type E, in order, on a goroutine of its own. That
// goroutine runs only while events wait.
type Queue[E any] struct {
	// Observe is the observer.
	Observe func(E)
	// Lost makes the event which tells the observer that it has missed n.
	Lost func(n int) E
	// StandsFor says how many events are lost with one. That is 1, unless it tells of a loss itself.
	StandsFor func(E) int
	// Panicked hears that a call of Observe did not return.
	Panicked func()

	mu      sync.Mutex
	waiting []entry[E]
	weight  int
	idle    chan struct{} // nil while no goroutine runs; closed when it ends
	owed    int           // events that were lost since the last one in waiting
	failed  int           // events at which the observer has just panicked
}

type entry[E any] struct {
	event  E
	weight int
	lost   int // if not 0, the entry stands for that many events
}

// Put queues an event of about size bytes, or counts it as lost. It never blocks.
func (q *Queue[E]) Put(event E, rank Rank, size int) {
	weight := 1 + size>>10
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.weight+weight > capacity*int(rank)/int(Vital) {
		q.owed += q.StandsFor(event)
		return
	}
	q.settle()
	q.waiting, q.weight = append(q.waiting, entry[E]{event: event, weight: weight}), q.weight+weight
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.deliver()
	}
}

// settle queues the report of what has been lost. The caller holds mu.
func (q *Queue[E]) settle() {
	if q.owed > 0 {
		q.waiting, q.owed = append(q.waiting, entry[E]{lost: q.owed}), 0
	}
}

func (q *Queue[E]) deliver() {
	var e entry[E]
	more := true
	// This also covers runtime.Goexit, as from a test's t.Fatal.
	defer func() {
		if _ = recover(); !more {
			return
		}
		q.Panicked()
		if e.lost == 0 { // an observer that panics at every report would get them for ever
			q.mu.Lock()
			q.failed += q.StandsFor(e.event)
			q.mu.Unlock()
		}
		go q.deliver()
	}()
	for e, more = q.next(); more; e, more = q.next() {
		if e.lost > 0 {
			e.event = q.Lost(e.lost)
		}
		q.Observe(e.event)
	}
}

func (q *Queue[E]) next() (e entry[E], ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.failed > 0 {
		e.lost, q.failed = q.failed, 0
		return e, true
	}
	if len(q.waiting) == 0 {
		q.settle()
	}
	if len(q.waiting) == 0 {
		close(q.idle)
		q.waiting, q.idle = nil, nil
		return e, false
	}
	e, q.waiting[0] = q.waiting[0], e
	q.waiting, q.weight = q.waiting[1:], q.weight-e.weight
	return e, true
}

// Flush waits until the observer has had every event. At the deadline it gives up those that
// still wait, and returns their number. The observer hears of that loss if it ever returns.
func (q *Queue[E]) Flush(deadline time.Time) (lost int) {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle == nil {
		return 0
	}
	select {
	case <-idle:
		return 0
	case <-time.After(time.Until(deadline)):
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, e := range q.waiting {
		if q.owed += e.lost; e.lost == 0 {
			q.owed += q.StandsFor(e.event)
		}
	}
	q.waiting, q.weight = nil, 0
	return q.owed
}
