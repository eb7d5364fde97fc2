package proto

import (
	"context"
	"errors"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// tailWait is how long parking waits for the last bytes of the calls that the host
// has already closed.
const tailWait = time.Second

// servedCalls are the guest's calls that have to outlast a snapshot.
type servedCalls struct {
	mu     sync.Mutex
	byID   map[uint64]*servedCall
	added  chan struct{} // closed by the next add, if anyone waits for it
	parked map[uint64]*servedCall
}

type servedCall struct {
	*parkable
	op       op
	answered <-chan struct{} // closed once the call has nothing more to send
}

// add registers a call until remove is called.
func (t *servedCalls) add(id uint64, call *servedCall) (remove func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[uint64]*servedCall{}
	}
	t.byID[id] = call
	if t.added != nil {
		close(t.added)
		t.added = nil
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.byID[id] == call { // after an adoption, the new host uses the same ids
			delete(t.byID, id)
		}
	}
}

// await returns all open calls, once those in counts are among them. The host has
// sent their requests, but the guest may not have read them yet.
func (t *servedCalls) await(ctx context.Context, counts []callCount) (map[uint64]*servedCall, error) {
	for {
		added := make(chan struct{})
		t.mu.Lock()
		open := maps.Clone(t.byID)
		t.added = added
		t.mu.Unlock()
		complete := true
		for _, count := range counts {
			complete = complete && open[count.Call] != nil
		}
		if complete {
			return open, nil
		}
		select {
		case <-added:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// park freezes the commands, and holds and drains the calls. It returns how many
// bytes each has sent. After an error everything runs as before.
func (s *Server) park(ctx context.Context, counts []callCount) (*reply, error) {
	open, err := s.calls.await(ctx, counts)
	if err != nil {
		return nil, err
	}
	unread := 0
	for _, call := range open {
		unread += call.unread()
	}
	if unread > maxUnread {
		return nil, errUnread
	}
	r, parked := new(reply), map[uint64]*servedCall{}
	for _, count := range counts {
		call := open[count.Call]
		delete(open, count.Call)
		sent, ok := call.hold()
		if !ok {
			err = net.ErrClosed
			break
		}
		parked[count.Call], r.Sent = call, append(r.Sent, sent)
		if err = call.drain(call.missing(count.Sent), time.Time{}); err != nil {
			break
		}
	}
	if err == nil {
		err = s.Guest.Freeze()
	}
	if err != nil {
		for _, call := range parked {
			call.release()
		}
		return nil, err
	}
	// The host has closed the other calls, but what it wrote before still has to arrive.
	deadline := time.Now().Add(tailWait)
	for _, call := range open {
		if _, ok := call.hold(); ok {
			_ = call.drain(maxUnread, deadline)
			call.disconnect()
			call.release()
		}
	}
	s.calls.mu.Lock()
	defer s.calls.mu.Unlock()
	s.calls.parked = parked
	return r, nil
}

// rejoin gives the connection of l to a parked call.
func (t *servedCalls) rejoin(id uint64, l *link, conn net.Conn) error {
	// The host's next request must find this call rejoined, so the lock covers the reply.
	t.mu.Lock()
	defer t.mu.Unlock()
	call := t.parked[id]
	if call == nil {
		return violation("no call %d is parked", id)
	}
	if err := sendMessage(l, &reply{}); err != nil {
		return err
	}
	delete(t.parked, id)
	call.replace(conn, l.in)
	call.release()
	return nil
}

// abandon lets go of the calls of the host that made the snapshot. Their commands run
// on. Those see no end of their input, since they would take a part for the whole.
func (t *servedCalls) abandon() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, call := range t.parked {
		if call.op != opStart {
			call.disconnect()
			call.release()
			continue
		}
		call.orphan()
		go func() {
			<-call.answered
			call.Close()
		}()
	}
	t.byID, t.parked = nil, nil
}

// wake lets the commands run again. They have the new entropy from their first
// instruction on.
func (s *Server) wake(entropy *Entropy) error {
	if err := s.Guest.Reseed(entropy); err != nil {
		return err
	}
	return s.Guest.Thaw()
}

func (s *Server) adopt(req *request) (*reply, error) {
	s.mu.Lock()
	session := s.session
	s.processes = map[uint64]*served{}
	s.mu.Unlock()
	if session == nil {
		return nil, spec.ErrClosed
	}
	s.calls.abandon()
	s.backlog.forget()
	if req.EndCommands {
		if err := s.Guest.EndCommands(); err != nil {
			return nil, err
		}
	}
	return &reply{Workdir: session.Workdir()}, errors.Join(s.Guest.Replace(req.Files), s.wake(req.Entropy))
}
