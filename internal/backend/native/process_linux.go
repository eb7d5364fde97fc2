package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/native/streams"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/layer/seccomp/explain"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

// process implements backend.Process.
type process struct {
	s       *session
	request *client.Request
	tags    tags
	last    bool

	group     *cgroup.Group
	stopWatch func()
	denials   spec.Denials
	explainer *explain.Explainer

	stdin, stdout, stderr *os.File
	terminal, peer        *os.File
	input                 *streams.Input
	outputs               []*streams.Output
}

func (s *session) Start(ctx context.Context, c backend.Command) (backend.Process, error) {
	if err := s.enter(); err != nil {
		return nil, err
	}
	s.disk.CommandStarts(ctx)
	p := &process{s: s, last: c.Last, group: s.group}
	s.mu.Lock()
	s.commands++
	p.tags, s.running[p] = tagsOf(s.commands), true
	s.mu.Unlock()
	if err := p.start(ctx, c); err != nil {
		for _, f := range []*os.File{p.stdin, p.stdout, p.stderr, p.terminal} {
			_ = f.Close() // a nil one only returns an error
		}
		p.release()
		return nil, err
	}
	return p, nil
}

func (p *process) start(ctx context.Context, c backend.Command) (err error) {
	s := p.s
	if p.group != nil && !s.once {
		// A group of its own tells this command's use and excess from the others'.
		if p.group, err = s.group.Leaf(); err != nil {
			return err
		}
	}
	steps, err := p.spawnPlan(c)
	if err != nil {
		return err
	}
	if p.request, err = s.helper.Send(ctx, wire.Spawn, steps); err != nil {
		return cmp.Or(s.awaitSetUp(ctx), err)
	}
	if p.group != nil && s.e.limits.Memory > 0 {
		p.stopWatch = p.group.WatchOOM(func() { _ = p.group.Kill() })
	}
	reply, err := p.request.Wait(ctx)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		if !s.once {
			go p.killTree() // it is queued behind a start that may not happen
		}
		return err
	}
	if errors.Is(err, client.ErrReplyIncomplete) {
		p.discard()
		return err
	}
	if err != nil {
		return cmp.Or(s.awaitSetUp(ctx), startError(c.Args[0], err))
	}

	if c.TTY != nil && p.terminal == nil {
		p.terminal, reply.FDs = os.NewFile(uintptr(reply.FDs[0]), "terminal"), reply.FDs[1:]
	}
	if c.TTY != nil {
		// While no peer is open the terminal reads as ended, and closing it then
		// would hang up on a command that has only closed its streams.
		p.peer, err = openPeer(p.terminal)
		if shortage.Is(err) {
			p.discard()
			for _, fd := range reply.FDs {
				_ = syscall.Close(fd)
			}
			return fmt.Errorf("open a terminal: %w", err)
		}
	}
	if len(reply.FDs) > 0 {
		sink := seccomp.Sink{Denials: &p.denials, Reserve: s.disk.Reserve}
		if s.e.Spec.Explain {
			p.explainer = s.newExplainer()
			sink.Observe = p.explainer.Observe
		}
		// The supervisor would need a further descriptor to poll a blocking one.
		_ = syscall.SetNonblock(reply.FDs[0], true)
		// It ends by itself with the last process under this command's filter.
		seccomp.Supervise(os.NewFile(uintptr(reply.FDs[0]), "seccomp listener"), s.e.filter.Program, sink)
	}
	p.outputs = append(p.outputs, streams.Copy(c.Stdout, cmp.Or(p.terminal, p.stdout)))
	if p.stderr != nil {
		p.outputs = append(p.outputs, streams.Copy(c.Stderr, p.stderr))
	}
	if c.Stdin != nil {
		p.input = streams.Feed(cmp.Or(p.terminal, p.stdin), c.Stdin, p.terminal != nil)
	}
	return nil
}

// discard ends a command that has started although its Start fails.
func (p *process) discard() {
	const patience = 10 * time.Second
	// Nobody else knows of the command, so if it will not die, the sandbox has to.
	defer time.AfterFunc(patience, p.s.helper.Stop).Stop()
	p.killTree()
	_, _ = p.request.Exit()
}

func (p *process) killTree() {
	_ = shortage.Persist(context.Background(), func() error { return p.SignalTree(syscall.SIGKILL) })
}

func (p *process) Wait() (backend.Status, error) {
	s := p.s
	exit, err := p.request.Exit()
	wait := syscall.WaitStatus(exit.Status)
	status := backend.Status{
		Exited: err == nil, Code: wait.ExitStatus(),
		CPU: time.Duration(exit.CPUMicros) * time.Microsecond, PeakMemory: exit.PeakKiB << 10,
	}
	if wait.Signaled() {
		status.Signal = wait.Signal()
	}
	errs := []error{err, p.readGroup(&status), s.checkHomeLinks()}
	if p.input != nil {
		errs = append(errs, p.input.Finish())
	}
	if s.attachment != nil {
		s.attachment.Sync()
	}
	s.disk.CommandEnded(status.CPU)
	if status.Exited && status.Code > 0 {
		p.checkScratch()
	}
	if p.explainer != nil {
		for _, d := range p.explainer.Denials() {
			p.denials.Add(d)
		}
	}
	s.mu.Lock()
	s.drained = p.last && err == nil
	s.mu.Unlock()
	// Before the outputs, so that a writer that blocks cannot hold up Close.
	p.release()
	for _, o := range p.outputs {
		errs = append(errs, o.Finish())
	}
	status.Denials = p.denials.List()
	if errors.Is(err, spec.ErrClosed) {
		return status, err
	}
	return status, errors.Join(errs...)
}

func (p *process) release() {
	s := p.s
	_ = p.peer.Close()
	if p.stopWatch != nil {
		p.stopWatch()
	}
	if p.group != nil && p.group != s.group {
		_ = p.group.Remove() // one that is still in use goes with the session's
	}
	s.mu.Lock()
	delete(s.running, p)
	s.mu.Unlock()
	s.users.Done()
}

func (p *process) Ended() bool { return p.request.Ended() }

func (p *process) Signal(sig syscall.Signal) error {
	return p.request.Signal(context.Background(), sig, 0, 0)
}

func (p *process) SignalTree(sig syscall.Signal) error {
	if p.last || p.s.once {
		// There is no other command, so a lowered tag must not help.
		return p.s.helper.SignalAll(context.Background(), sig)
	}
	err := p.request.Signal(context.Background(), sig, p.tags.min, p.tags.max)
	if sig != syscall.SIGKILL {
		return err
	}
	// Neither its own process nor one in its cgroup can escape by lowering its tag.
	own := p.Signal(sig)
	if errors.Is(err, os.ErrProcessDone) {
		err = own
	}
	if p.group != nil {
		err = cmp.Or(p.group.Kill(), err)
	}
	return err
}
