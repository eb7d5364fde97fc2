package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/native/streams"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/namespaces"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/layer/seccomp/explain"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

// process implements backend.Process.
type process struct {
	backend.Command
	s       *session
	request *client.Request
	mark    mark
	user    *namespaces.User

	cgroup    cgroup.Command
	cpu       *cpuWatch
	killed    atomic.Bool // we have sent it SIGKILL
	denials   spec.Denials
	probes    spec.Denials // refusals that the command may have done without
	explainer *explain.Explainer
	git       gitRefusals
	wants     *scratchWants
	scratch   rootfs.Fullness // of the in-memory directories, when the command ended

	stdin, stdout, stderr *os.File // our ends of the pipes
	terminal, peer        *os.File // the master, and a copy of the command's end
	input                 finisher
	startInput            func() // nil if the input is an ordinary streams.Input
	outputs               []finisher
	// outTail and errTail keep the end of each stream, where that may be evidence of a refusal.
	outTail, errTail *streams.Tail
}

func (s *session) Start(ctx context.Context, c backend.Command) (backend.Process, error) {
	if err := s.use(); err != nil {
		return nil, err
	}
	s.files.Disk.CommandStarts(ctx)
	s.record()
	s.showHostCommits()
	p := &process{Command: c, s: s, wants: s.newScratchWants()}
	s.mu.Lock()
	s.commands++
	if p.denials.Watch = s.watch.DeniedTo(c.ID); p.denials.Watch != nil {
		s.ids = append(s.ids, c.ID)
	}
	p.mark = s.marks.of(s.commands)
	s.running.AddNumbered(s.commands, &p.denials)
	s.mu.Unlock()
	if p.wants != nil || s.files.LimitsScratch() || len(s.guarded()) > 0 || s.e.couldActAsDocker() {
		p.outTail, p.errTail = new(streams.Tail), new(streams.Tail)
	}
	s.masks.enter(p)
	if err := p.start(ctx); err != nil {
		p.dropStreams()
		s.masks.leave(p)
		p.cpu.close()
		p.release()
		return nil, err
	}
	p.cpu.run()
	return p, nil
}

func (p *process) start(ctx context.Context) error {
	fds, err := p.spawn(ctx)
	if err != nil {
		return err
	}
	// The plan has returned a terminal, if it opened one, and then a seccomp listener,
	// if the filter has one.
	if p.TTY != nil && p.terminal == nil {
		p.terminal, fds = os.NewFile(uintptr(fds[0]), "terminal"), fds[1:]
	}
	if p.TTY != nil {
		// While no peer is open, the terminal reads as ended. Closing it then would
		// hang up on a command that has only closed its streams.
		p.peer, err = openPeer(p.terminal)
		if shortage.Is(err) {
			p.discard()
			for _, fd := range fds {
				_ = syscall.Close(fd)
			}
			return fmt.Errorf("open a terminal: %w", err)
		}
	}
	if len(fds) > 0 {
		p.supervise(fds[0])
	}
	p.startStreams()
	return nil
}

// spawn has the helper run the spawn stage, and returns the descriptors of its reply.
func (p *process) spawn(ctx context.Context) (fds []int, err error) {
	s := p.s
	if err := p.findUser(ctx); err != nil {
		return nil, err
	}
	// A command that can mount can also write to its own cgroup, so the limits stay one level up.
	alone := s.once && !s.e.nests()
	if !alone {
		if err := s.e.setUp.shareCgroups(ctx, s); err != nil {
			return nil, s.blameSetUp(ctx, err)
		}
	}
	if p.cgroup, err = s.cgroup.NewCommand(alone); err != nil {
		return nil, err
	}
	if p.cpu, err = p.newCPUWatch(); err != nil {
		return nil, err
	}
	if p.request, err = s.helper.Send(ctx, wire.Spawn, s.steps(ctx, spawnStage, p)); err != nil {
		return nil, s.blameSetUp(ctx, err)
	}
	p.cgroup.WatchMemory()
	reply, err := p.request.Wait(ctx)
	switch {
	case err == nil:
		return reply.FDs, nil
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		if !s.once {
			go p.killTree() // the kill is queued behind the start, which may still happen
		}
		return nil, err
	case errors.Is(err, client.ErrReplyIncomplete):
		p.discard()
		return nil, err
	}
	return nil, s.blameSetUp(ctx, startError(p.Args[0], err))
}

// supervise answers the calls that the command's seccomp filter hands over.
func (p *process) supervise(listener int) {
	e, files := p.s.e, p.s.files
	sink := seccomp.Sink{
		Denials: &p.denials, Probes: &p.probes, Reserve: files.Disk.Reserver(&p.denials), Rename: p.renameSink(), Socket: p.socketSink(),
		Done: func() { p.s.masks.leave(p) },
	}
	if e.Spec.Explain {
		p.explainer = explain.ForView(files.Policy, files.View, files.Home(), func(path string) bool { return e.setUp.writableUnseen(files, path) })
	}
	if p.s.setID != nil {
		sink.SetID = p.s.setID.Make
	}
	if e.sharesScratch() {
		sink.Open = p.s.terminals.Open
	}
	sink.Observe = func(c seccomp.Call) {
		p.wants.observe(c)
		p.noteID(c)
		p.noteHabit(c)
		if !p.noteGitLock(c) && p.explainer != nil {
			p.explainer.Observe(c)
		}
	}
	p.s.filter.Supervise(listener, sink)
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
	// The exit status covers only the processes that were waited for, and the cgroup all.
	tree, errTree := p.cgroup.Finish(&p.denials, p.Last)
	wait := syscall.WaitStatus(exit.Status)
	status := backend.Status{
		Exited: err == nil, Code: wait.ExitStatus(),
		CPU:        max(time.Duration(exit.CPUMicros)*time.Microsecond, tree.CPU),
		PeakMemory: cmp.Or(tree.PeakMemory, exit.PeakKiB<<10),
	}
	if wait.Signaled() {
		status.Signal = wait.Signal()
	}
	status.OutOfMemory = p.cgroup.OutOfMemory(tree, status.Signal == syscall.SIGKILL && !p.killed.Load())
	errs := []error{err, errTree, p.cpu.finish(&status)}
	if p.input != nil {
		errs = append(errs, p.input.Finish())
	}
	s.link.Sync()
	s.plug.Sync()
	s.record()
	s.files.Disk.CommandEnded(status.CPU)
	errs = append(errs, s.e.setUp.commandEnded(p, status))
	errs = append(errs, p.landCommits(err == nil))
	s.masks.settle()
	if !s.filter.Listens() {
		s.masks.leave(p) // nothing will say when its background processes end
	}
	s.mu.Lock()
	s.drained = p.Last && err == nil
	s.mu.Unlock()
	// This comes before the outputs, so that a writer that blocks cannot hold up Close.
	p.release()
	for _, o := range p.outputs {
		errs = append(errs, o.Finish())
	}
	p.explain(status.Code)
	status.Denials = p.denials.List()
	if errors.Is(err, spec.ErrClosed) {
		return status, err
	}
	return status, errors.Join(errs...)
}

func (p *process) release() {
	_ = p.peer.Close()
	p.cgroup.Release()
	p.s.running.Remove(&p.denials)
	p.s.users.Done()
}

func (p *process) Ended() bool { return p.request.Ended() }

func (p *process) Signal(sig syscall.Signal) error {
	p.noteSignal(sig)
	return p.request.Signal(context.Background(), sig, 0, 0)
}

func (p *process) noteSignal(sig syscall.Signal) {
	if sig == syscall.SIGKILL {
		p.killed.Store(true)
	}
}

func (p *process) SignalTree(sig syscall.Signal) error {
	p.noteSignal(sig)
	if p.Last || p.s.once {
		// There is no other command to spare, so a process gains nothing by lowering its mark.
		return p.s.helper.SignalAll(context.Background(), sig)
	}
	err := p.request.Signal(context.Background(), sig, p.mark.min, p.mark.max)
	if sig != syscall.SIGKILL {
		return err
	}
	// A process can lower its mark. That must not save the command's own process, nor
	// any process in its cgroup.
	own := p.Signal(sig)
	if errors.Is(err, os.ErrProcessDone) {
		err = own
	}
	return cmp.Or(p.cgroup.Kill(), err)
}
