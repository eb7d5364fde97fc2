package agenttools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/agent/bridge"
)

// history keeps a session in step with the host, and holds the steps that undo takes back.
//
// The files are marked whenever a call begins or ends. What differs between two marks is put
// down to the youngest call that was running, so a job that runs for long does not claim the
// edits that are made beside it.
type history struct {
	// mu is held from the moment that an edit reads its files until it has written them.
	// A Sync in between would make the edit replace the person's version without a conflict.
	// It is never held while a command runs.
	mu sync.Mutex

	// never is why the session cannot have checkpoints, or nil.
	never error
	// steps are the calls that are running or have changed files, in the order in which they began.
	steps []*step
	last  *mark // nil after a checkpoint has failed
	clock int   // counts the marks
	// epoch is the session's, as of the steps.
	epoch uint64
	// forgotten says why no earlier step is left, or is empty.
	forgotten string
}

// step is one call that may change files.
type step struct {
	label   string
	running bool
	// edits says that all its changes are meant, and none is a by-product.
	edits bool
	// before is nil if the checkpoint failed, or has been given up.
	before *mark
	// The clock at the mark that found its first change, its first that was no by-product, and
	// its last. Each is zero if there was none.
	firstChange, firstMeant, lastChange int
	// warned says that undo has refused once to go past it.
	warned bool
	// outside says that it is no call, but the changes that were made while none ran.
	outside bool
}

func (s *Set) historyTools() []Tool {
	undo := func(ctx context.Context, _ struct{}) (Reply, error) { return s.Undo(ctx) }
	return []Tool{
		define("diff", "Shows the changes to the workspace as a patch, without the files that git ignores.", s.Diff).readOnly(),
		define("undo", "Takes back the last call that changed files, shell commands included, and ends all background jobs. "+
			"Later commands that left only by-products, such as the caches of a test run, go with it. Call it again to go further back.", undo),
	}
}

// Step runs a tool of your own as one step that [Set.Undo] takes back. It first takes in the
// host's edits. label names the call to the model, as in "format main.go". The error is that of
// do, and the reply has only notes. Other calls may run meanwhile.
func (s *Set) Step(ctx context.Context, label string, do func(context.Context) error) (Reply, error) {
	notes, ended := s.beginCommand(ctx, label)
	defer ended()
	if err := do(ctx); err != nil {
		return Reply{Notes: notes}, err
	}
	return Reply{Notes: append(notes, s.usersEdits(ctx, true)...)}, nil
}

// look takes in the host's edits before a call that only reads. If that fails the call still
// runs, since it may be the cure, and its reply carries the notes.
func (s *Set) look(ctx context.Context) (notes []string) {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	return s.sync(ctx)
}

func (s *Set) sync(ctx context.Context) (notes []string) {
	// A note on every call would only be noise in a sandbox that can never sync.
	if err := s.session.Sync(ctx); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return []string{fmt.Sprintf("the user's latest edits may be missing here: %.500s", err)}
	}
	return nil
}

// edit takes in the host's edits, and then calls do, which reads files and writes them back.
// label names the call.
func (s *Set) edit(ctx context.Context, label string, do func() error) (notes []string, err error) {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	call, notes := s.begin(ctx, label)
	err = do()
	// Whatever changes during an edit that has failed is another call's doing.
	call.running, call.edits = err == nil, true
	s.end(ctx, call)
	return notes, err
}

// beginCommand takes in the host's edits before a command, which may change any file. label
// names the call. The caller calls ended once the command has ended, or has failed to start.
func (s *Set) beginCommand(ctx context.Context, label string) (notes []string, ended func()) {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	call, notes := s.begin(ctx, label)
	return notes, sync.OnceFunc(func() {
		s.history.mu.Lock()
		defer s.history.mu.Unlock()
		s.end(ctx, call)
	})
}

// start finds whether the session can have a history, and has Close free it.
func (h *history) start(session *bridge.Session) {
	// With an image there would be checkpoints, but they would not hold the workspace.
	if c := &session.Config.Spec; c.Workspace != nil && !c.CopyOnWrite() && !c.Copies() && !session.Virtual {
		h.never = errors.New("the workspace is written directly, and is not copy-on-write")
	}
	session.OnClose(func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.never = sandbox.ErrClosed
		h.clear()
	})
}

// The functions below need history.mu.

func (s *Set) begin(ctx context.Context, label string) (call *step, notes []string) {
	h := &s.history
	call = &step{label: fmt.Sprintf("%.120s", label), running: true}
	notes = s.sync(ctx)
	if h.never != nil {
		return call, notes
	}
	// A mark that was cut short would leave the other running calls without theirs.
	err := s.advance(context.WithoutCancel(ctx), true)
	switch {
	case errors.Is(err, sandbox.ErrConflict), errors.Is(err, sandbox.ErrUnsupported):
		h.never = err
		h.clear()
		return call, notes
	case err != nil:
		notes = append(notes, fmt.Sprintf("this call cannot be undone by itself: %.500s", err))
	}
	call.before = h.last.hold()
	h.steps = append(h.steps, call)
	return call, notes
}

func (s *Set) end(ctx context.Context, call *step) {
	h := &s.history
	if !slices.Contains(h.steps, call) {
		return
	}
	// A command that was cancelled may have changed files too. After a failure it counts as if it had.
	ctx = context.WithoutCancel(ctx)
	_ = s.advance(ctx, false)
	call.running = false
	s.trimHistory(ctx)
}

// advance marks the files, and puts what has changed since the last mark down to a running call.
// restorable says that undo may have to come back to this mark.
func (s *Set) advance(ctx context.Context, restorable bool) error {
	h := &s.history
	if epoch := s.inner.Epoch(); epoch != h.epoch {
		// Going back past an Apply would hide files that are now the person's, and going back
		// past a Restore would bring up a state that the caller has left.
		h.epoch = epoch
		if len(h.steps) > 0 {
			h.forgotten = "the user has since applied or restored the session's files"
		}
		for _, call := range h.steps {
			call.before.release()
			*call = step{label: call.label, running: call.running, edits: call.edits}
		}
		h.setLast(nil)
	}
	now, err := s.takeMark(ctx, restorable)
	var youngest *step
	for _, call := range h.steps {
		if call.running {
			youngest = call
		}
	}
	if youngest != nil {
		youngest.note(h.clock, s.weighChange(ctx, h.last, now, youngest))
	} else if len(h.steps) > 0 && h.last != nil && now != nil && s.weighChange(ctx, h.last, now, nil) == meant {
		// As a step without a checkpoint, it makes undo ask before it goes past.
		h.steps = append(h.steps, &step{label: "writes outside these tools", outside: true, firstChange: h.clock, firstMeant: h.clock, lastChange: h.clock})
	}
	h.setLast(now)
	return err
}

func (c *step) note(clock int, change weight) {
	if change == unchanged {
		return
	}
	c.lastChange = clock
	if c.firstChange == 0 {
		c.firstChange = clock
	}
	if c.firstMeant == 0 && change == meant {
		c.firstMeant = clock
	}
}

func (h *history) setLast(m *mark) {
	h.last.release()
	h.last = m
}

func (h *history) clear() {
	h.setLast(nil)
	h.drop(func(*step) bool { return true })
}

func (h *history) drop(which func(*step) bool) {
	h.steps = slices.DeleteFunc(h.steps, func(call *step) bool {
		if !which(call) {
			return false
		}
		call.before.release()
		call.before = nil
		return true
	})
}

const (
	// undoDepth is how many steps undo can take back. In a microVM each holds the guest's
	// memory and disk.
	undoDepth, undoDepthInVM = 20, 4
	// maxSteps also counts the calls that are kept only so that undo can name them.
	maxSteps = 200
)

// trimHistory drops the calls that have changed nothing, and keeps the history within its bounds.
func (s *Set) trimHistory(ctx context.Context) {
	h := &s.history
	h.drop(func(call *step) bool { return !call.running && call.firstChange == 0 })
	depth := undoDepth
	if s.inner.Virtual {
		depth = undoDepthInVM
	}
	for {
		held := slices.DeleteFunc(slices.Clone(h.steps), func(call *step) bool { return call.running || call.before == nil })
		if len(held) <= 1 || len(held) <= depth && !s.holdsTooMuch(ctx, held) {
			break
		}
		// Test runs must not push out the edit before them.
		oldest := held[max(0, slices.IndexFunc(held[:len(held)-1], func(call *step) bool { return call.firstMeant == 0 }))]
		oldest.before.release()
		oldest.before = nil
		if oldest == held[0] {
			h.forgotten = "earlier calls are too far back"
		}
	}
	// A call without a checkpoint matters only after one that has one.
	reachable, excess := false, len(h.steps)-maxSteps
	h.drop(func(call *step) bool {
		reachable = reachable || call.before != nil
		if call.running || call.before != nil {
			return false
		}
		excess--
		return !reachable || excess >= 0 && call.firstMeant == 0
	})
}
