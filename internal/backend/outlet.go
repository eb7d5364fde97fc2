package backend

import (
	"errors"
	"io"
	"sync"
	"time"
)

// ErrAbandoned is the error of writing to an Outlet that has been given up.
var ErrAbandoned = errors.New("the writer blocked, and was given up")

// Outlet is a caller's writer, which may block for ever. Go cannot interrupt a
// Write, so an Outlet that runs out of time is abandoned instead: that Write keeps
// its goroutine and its bytes, nobody waits for it, and no other follows.
//
// There is no time limit until Limit or Hurry sets one. The Write runs on the
// goroutine that called it, since handing each over would cost throughput.
type Outlet struct {
	to        io.Writer
	abandoned chan struct{}

	mu        sync.Mutex
	began     time.Time // of the Write in progress, if there is one
	limited   bool
	hurried   bool // allowance is for all writes together, and not for each
	allowance time.Duration
	timer     *time.Timer
}

// NewOutlet returns an Outlet for one goroutine at a time to write to.
func NewOutlet(to io.Writer) *Outlet {
	return &Outlet{to: to, abandoned: make(chan struct{})}
}

// Abandoned returns a channel that is closed once w is an abandoned Outlet. For
// any other writer it is nil.
func Abandoned(w io.Writer) <-chan struct{} {
	if o, ok := w.(*Outlet); ok {
		return o.abandoned
	}
	return nil
}

// IsAbandoned reports whether the Outlet has been given up.
func (o *Outlet) IsAbandoned() bool {
	select {
	case <-o.abandoned:
		return true
	default:
		return false
	}
}

func (o *Outlet) Write(p []byte) (int, error) {
	if o.IsAbandoned() {
		return 0, ErrAbandoned
	}
	o.mu.Lock()
	o.began = time.Now()
	o.arm()
	o.mu.Unlock()

	n, err := o.to.Write(p)

	o.mu.Lock()
	defer o.mu.Unlock()
	if o.hurried {
		o.allowance -= time.Since(o.began)
	}
	o.began = time.Time{}
	if o.timer != nil {
		o.timer.Stop()
	}
	return n, err
}

// Limit gives each Write that long from its start, the one in progress included.
func (o *Outlet) Limit(each time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.limited {
		o.limited, o.allowance = true, each
		o.arm()
	}
}

// Hurry gives the writer that long from now, for all its writes together. The
// time between writes is the backend's, and does not count.
func (o *Outlet) Hurry(total time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.hurried {
		return
	}
	o.limited, o.hurried, o.allowance = true, true, total
	if !o.began.IsZero() {
		o.began = time.Now()
	}
	o.arm()
}

// arm sets the timer for the Write in progress. The caller holds o.mu.
func (o *Outlet) arm() {
	if !o.limited || o.began.IsZero() {
		return
	}
	left := o.allowance - time.Since(o.began)
	if o.timer == nil {
		o.timer = time.AfterFunc(left, o.expire)
	} else {
		o.timer.Reset(left)
	}
}

func (o *Outlet) expire() {
	o.mu.Lock()
	defer o.mu.Unlock()
	// The timer may have fired for a Write that has returned since.
	overdue := !o.began.IsZero() && time.Since(o.began) >= o.allowance
	if overdue && !o.IsAbandoned() {
		close(o.abandoned)
	}
}

// Deliver writes p to w, for a backend whose goroutine cannot stay behind in a
// Write. After ErrAbandoned, p belongs to that Write and must not be reused.
func Deliver(w io.Writer, p []byte) error {
	abandoned := Abandoned(w)
	if abandoned == nil {
		_, err := w.Write(p)
		return err
	}
	result := make(chan error, 1)
	go func() {
		_, err := w.Write(p)
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-abandoned:
		return ErrAbandoned
	}
}
