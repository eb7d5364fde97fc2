package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
)

// StepError reports the step of a plan that failed. Code that acts on a
// particular step's failure looks at its Tag.
type StepError struct {
	plan.Name
	Errno syscall.Errno
	// Denied says that an earlier step was refused with EACCES, and tolerated.
	Denied bool
}

func (e *StepError) Error() string { return e.Label + ": " + e.Errno.Error() }
func (e *StepError) Unwrap() error { return e.Errno }

// ErrReplyIncomplete says that a plan was carried out, but that the caller had no
// room for the descriptors that it returned. A Spawn's command is running.
var ErrReplyIncomplete = fmt.Errorf("receive descriptors from the helper: %w", unix.EMFILE)

// Reply is what a plan handed back.
type Reply struct {
	Output []byte
	FDs    []int // the caller must close them
}

// Request is a plan that has been sent.
type Request struct {
	h     *Helper
	id    uint32
	kind  wire.Kind
	names []plan.Name

	done      chan struct{}
	reply     Reply
	err       error
	abandoned bool // Wait gave up, so deliver closes the reply's descriptors; guarded by h.mu

	exited chan struct{}
	exit   wire.ExitBody
}

// Sabotage, when set, sees each plan before it is sent. Tests inject faults
// through it.
var Sabotage atomic.Pointer[func(*plan.Plan)]

// Send sends p to the helper, which carries it out as kind says. It does not wait
// for the reply. Plans run in the order in which they are sent. Send calls
// p.Discard, even when it fails.
func (h *Helper) Send(ctx context.Context, kind wire.Kind, p *plan.Plan) (*Request, error) {
	defer p.Discard()
	if sabotage := Sabotage.Load(); sabotage != nil {
		(*sabotage)(p)
	}
	message, files, err := p.Encode(make([]byte, headerSize, 4096))
	if err != nil {
		return nil, err
	}
	r := &Request{h: h, kind: kind, names: p.Names(), done: make(chan struct{})}
	if kind == wire.Spawn {
		r.exited = make(chan struct{})
	}
	if err := h.send(ctx, r, message, files); err != nil {
		return nil, err
	}
	return r, nil
}

// Run carries p out in the helper's main thread, with the helper's rights.
func (h *Helper) Run(ctx context.Context, p *plan.Plan) (Reply, error) {
	return h.Do(ctx, wire.Run, p)
}

// Do sends p and waits for its reply.
func (h *Helper) Do(ctx context.Context, kind wire.Kind, p *plan.Plan) (Reply, error) {
	r, err := h.Send(ctx, kind, p)
	if err != nil {
		return Reply{}, err
	}
	return r.Wait(ctx)
}

// Socket returns a new, unbound, non-blocking socket that belongs to the
// helper's network namespace and cgroup.
func (h *Helper) Socket(ctx context.Context, domain, typ, proto int) (*os.File, error) {
	var p plan.Plan
	p.Call("make a socket", unix.SYS_SOCKET, plan.Int(domain), plan.Int(typ|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK), plan.Int(proto)).Opens(plan.A)
	p.Return(plan.A)
	reply, err := h.Run(ctx, &p)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(reply.FDs[0]), "socket"), nil
}

// Wait returns the plan's reply. A failed step is a *StepError.
func (r *Request) Wait(ctx context.Context) (Reply, error) {
	select {
	case <-r.done:
		return r.reply, r.err
	case <-r.h.gone:
	case <-ctx.Done():
	}
	r.h.mu.Lock()
	defer r.h.mu.Unlock()
	select {
	case <-r.done:
		return r.reply, r.err
	default:
	}
	r.abandoned = true
	if err := ctx.Err(); err != nil {
		return Reply{}, err
	}
	return Reply{}, r.h.err
}

// Exit waits for the end of the command that a Spawn started.
func (r *Request) Exit() (wire.ExitBody, error) {
	select {
	case <-r.exited:
	case <-r.h.gone:
		select {
		case <-r.exited:
		default:
			return wire.ExitBody{}, r.h.Err()
		}
	}
	return r.exit, nil
}

// Ended reports whether Exit would return a status at once.
func (r *Request) Ended() bool {
	select {
	case <-r.exited:
		return true
	default:
		return false
	}
}

// Signal sends sig to the command that a Spawn started. If markMax is not zero, it
// sends sig to every process whose mark is in the range instead (see
// wire.SignalBody). It returns os.ErrProcessDone if there is no such process.
func (r *Request) Signal(ctx context.Context, sig syscall.Signal, markMin, markMax uint64) error {
	body := wire.SignalBody{Command: r.id, Signal: uint32(sig), MarkMin: markMin, MarkMax: markMax}
	message := append(make([]byte, headerSize), unsafe.Slice((*byte)(unsafe.Pointer(&body)), unsafe.Sizeof(body))...)
	req := &Request{h: r.h, kind: wire.Signal, done: make(chan struct{})}
	err := r.h.send(ctx, req, message, nil)
	if err == nil {
		_, err = req.Wait(ctx)
	}
	var failed *StepError
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ESRCH), r.h.Err() != nil:
		return os.ErrProcessDone
	case errors.As(err, &failed):
		return fmt.Errorf("send signal %d: %w", sig, failed.Errno)
	}
	return err
}

// SignalAll sends sig to every descendant of the helper.
func (h *Helper) SignalAll(ctx context.Context, sig syscall.Signal) error {
	return (&Request{h: h}).Signal(ctx, sig, 0, ^uint64(0))
}

// OnReaped has f hear of the children that the helper reports after plan.Plan.ReportReaped. f must
// not block, or call h.
func (h *Helper) OnReaped(f func(mark uint64, used time.Duration)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.onReaped = f
}

// deliver hands a message from the helper to the request that it answers. A
// successful Spawn stays pending after its Done, since its Exit is still to come.
func (h *Helper) deliver(head wire.Header, body []byte, fds []int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if head.Kind == wire.Reaped {
		var reaped wire.ReapedBody
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&reaped)), unsafe.Sizeof(reaped)), body)
		if h.onReaped != nil {
			h.onReaped(reaped.Mark, time.Duration(reaped.CPUMicros)*time.Microsecond)
		}
		return
	}
	r := h.pending[head.ID]
	if head.Kind == wire.Exit {
		delete(h.pending, head.ID)
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&r.exit)), unsafe.Sizeof(r.exit)), body)
		close(r.exited)
		return
	}
	var done wire.DoneBody
	n := copy(unsafe.Slice((*byte)(unsafe.Pointer(&done)), unsafe.Sizeof(done)), body)
	output := body[n:]
	if done.Errno != 0 {
		r.err = &StepError{r.name(done.Step), syscall.Errno(done.Errno), done.Denied != 0}
	} else if len(fds) < int(head.Files) {
		r.err = ErrReplyIncomplete
	}
	if r.err != nil || r.abandoned {
		closeAll(fds)
	} else {
		r.reply = Reply{slices.Clone(output), fds}
	}
	if done.Errno != 0 || r.kind != wire.Spawn {
		delete(h.pending, head.ID)
	}
	close(r.done)
}

// TagUnshare marks the failure to make a helper's namespaces, other than the user and PID ones.
// The first request reports it.
const TagUnshare plan.Tag = "unshare"

// name returns the name of a step, or of one of the failures that can come
// before a plan's first step.
func (r *Request) name(step int32) plan.Name {
	switch step {
	case wire.StepRequest:
		return plan.Name{Label: "create a process"}
	case wire.StepUnshare:
		return plan.Name{Label: "make the namespaces", Tag: TagUnshare}
	case wire.StepCaps:
		return plan.Name{Label: "drop capabilities"}
	case wire.StepReceive:
		return plan.Name{Label: "hand the request to the helper"}
	}
	return r.names[step]
}
