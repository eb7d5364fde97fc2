package agenttools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
)

// Undo takes back the last call that changed files, and ends the session's processes. The next
// Undo goes further back, up to 20 steps, or 4 in a microVM. The host's own edits stay.
//
// A command that left only by-products is undone together with the call before it, if there is
// one. By-products are temporary files, caches, what lies in the home's hidden directories, and
// what git ignores. Removing an ignored path as a whole, such as node_modules, counts as a real
// change.
//
// Undo does not go back past an Apply of the session's changes, or [sandbox.Session.Restore].
// It fails in a session without checkpoints, such as one that writes to its workspace directly.
func (s *Set) Undo(ctx context.Context) (Reply, error) {
	h := &s.history
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case errors.Is(h.never, sandbox.ErrClosed):
		return Reply{}, h.never
	case h.never != nil:
		return Reply{}, fmt.Errorf("undo is not available; edit the files back instead (%w)", shortError{h.never})
	}
	s.sync(ctx) // the one after the restore has the same notes
	if err := ctx.Err(); err != nil {
		return Reply{}, err
	}
	// An undo that stopped halfway would hide the host's edits.
	ctx = context.WithoutCancel(ctx)
	_ = s.advance(ctx, false) // on a full disk, undo may be the cure
	s.trimHistory(ctx)
	target, others, err := h.choose()
	if err != nil {
		return Reply{}, err
	}
	from, back := h.last.hold(), target.before.hold()
	defer from.release()
	defer back.release()
	jobs := s.jobs.running()
	theirs := s.readHostsEdits(ctx, back, from)
	if err := s.inner.Restore(ctx, back.state); err != nil {
		return Reply{}, fmt.Errorf("could not undo %s: %w", target.label, shortError{err})
	}
	for _, j := range jobs {
		j.undone.Store(true)
	}
	s.shell.placedIn.Store(0)
	reply := Reply{Text: "took back " + target.label + "\n", Notes: s.keepHostsEdits(ctx, theirs)}
	reply.Notes = append(reply.Notes, s.sync(ctx)...)
	running := slices.ContainsFunc(h.steps, func(call *step) bool { return call.running })
	now, _ := s.takeMark(ctx, running) // describeUndo says if it is missing
	h.rewind(back.clock, now)
	if len(others) > 0 {
		reply.Text += "and what these calls have written since: " + some(others, 5, "; ") + "\n"
	}
	s.describeUndo(ctx, &reply, from, now)
	reply.Notes = append(reply.Notes, s.usersEdits(ctx, false)...)
	return reply, nil
}

// choose returns the step to take back, and the labels of the others whose changes go with it.
func (h *history) choose() (target *step, others []string, err error) {
	var unmarked []*step
	for _, call := range slices.Backward(h.steps) {
		if call.firstMeant != 0 && call.before == nil {
			unmarked = append(unmarked, call)
		} else if call.firstMeant != 0 {
			target = call
			break
		} else if call.firstChange != 0 && call.before != nil && target == nil {
			target = call
		}
	}
	if target == nil && h.forgotten != "" {
		return nil, nil, fmt.Errorf("nothing to undo: %s; edit the files back instead", h.forgotten)
	} else if target == nil {
		return nil, nil, errors.New("nothing to undo: no call has changed a file since these tools were started; edit earlier changes back instead")
	}
	if i := slices.IndexFunc(unmarked, func(call *step) bool { return !call.warned && call.lastChange > target.before.clock }); i >= 0 {
		for _, call := range unmarked {
			call.warned = true
		}
		why := unmarked[i].label + " has no checkpoint"
		if unmarked[i].outside {
			why = "files have since been written outside these tools, by the user's program or a background process"
		}
		return nil, nil, fmt.Errorf("%s, so nothing was undone; call undo again to take back all since the start of %s", why, target.label)
	}
	for _, call := range h.steps {
		if call != target && call.lastChange > target.before.clock {
			others = append(others, call.label)
		}
	}
	return target, others, nil
}

// rewind forgets what has happened since a mark. now is the state after the restore.
func (h *history) rewind(clock int, now *mark) {
	for _, call := range h.steps {
		switch {
		case call.firstChange == 0 || call.firstChange > clock:
			// A call that is still running may not have started its command yet.
			call.before.release()
			*call = step{label: call.label, running: call.running}
			if call.running {
				call.before = now.hold()
			}
		case call.firstMeant > clock:
			call.firstMeant = 0
		}
		call.lastChange = min(call.lastChange, clock)
	}
	h.setLast(now)
	h.drop(func(call *step) bool { return !call.running && call.firstChange == 0 })
}

// describeUndo adds to a reply what an undo has changed.
func (s *Set) describeUndo(ctx context.Context, reply *Reply, from, to *mark) {
	list, err := s.compare(ctx, from, to)
	if err != nil {
		reply.Notes = append(reply.Notes, "the files that changed back could not be listed; call diff")
	}
	judge := s.newJudge(ctx)
	var main, minor []string
	for _, d := range list {
		d = judge.place(d)
		d.Removed = false // whether a file is a by-product does not depend on the direction here
		switch judge.weigh(d) {
		case unchanged:
			reply.Notes = append(reply.Notes, "the shell's directory and variables went back too")
		case byProduct:
			minor = append(minor, shownPath(d))
		case meant:
			main = append(main, shownPath(d))
		}
	}
	listed := map[string]bool{}
	repeated := func(name string) bool {
		was := listed[name]
		listed[name] = true
		return was
	}
	if paths := slices.DeleteFunc(slices.Concat(main, minor), repeated); len(paths) > 0 {
		reply.Text += "changed back: " + some(paths, 20, ", ") + "\n"
	}
	processes := "any jobs and background processes were ended"
	if s.inner.Virtual {
		processes = "processes that started since were ended, and earlier ones run again, but not as jobs"
	}
	reply.Notes = append(slices.Compact(reply.Notes), processes)
}

func shownPath(d checkpoint.Difference) string {
	prefix := map[checkpoint.Area]string{checkpoint.InHome: "~/", checkpoint.InImage: "/", checkpoint.InGit: ".git/"}[d.Area]
	name := fmt.Sprintf("%.200s", prefix+d.Name)
	if top, _, nested := strings.Cut(name, ".git/"); nested {
		return top + ".git/"
	} else if d.Area == checkpoint.InTemp {
		return "temporary files"
	} else if d.Dir {
		name += "/"
	}
	if quoted := strconv.Quote(name); quoted != `"`+name+`"` {
		return quoted
	}
	return name
}

// some joins the first few items, and counts the rest.
func some(items []string, shown int, separator string) string {
	text := strings.Join(items[:min(len(items), shown)], separator)
	if len(items) > shown {
		text += fmt.Sprintf(" and %d more", len(items)-shown)
	}
	return text
}

// readHostsEdits returns the files that the host has edited between two marks, and that the
// session had changed at the first. It can only have changed them back since, which let a Sync
// take the host's version. A restore would hide that version behind a conflict.
func (s *Set) readHostsEdits(ctx context.Context, back, now *mark) map[string][]byte {
	list, _ := s.compare(ctx, back, now) // at worst the conflict stands, and nothing is lost
	files := map[string][]byte{}
	for _, d := range list {
		if !d.Overtaken {
			continue
		}
		if content, err := s.session.ReadFile(ctx, "./"+d.Name); err == nil {
			files[d.Name] = content
		}
	}
	return files
}

// keepHostsEdits writes back what readHostsEdits has returned.
func (s *Set) keepHostsEdits(ctx context.Context, files map[string][]byte) (notes []string) {
	var kept []string
	for name, content := range files {
		shown := shownPath(checkpoint.Difference{Name: name})
		if err := s.session.WriteFile(ctx, "./"+name, content, 0o666); err != nil {
			notes = append(notes, fmt.Sprintf("the user has edited %s, and their version is not the one here: %.300s", shown, err))
			continue
		}
		kept = append(kept, shown)
	}
	if slices.Sort(kept); len(kept) > 0 {
		notes = append(notes, "the user has edited these since, so they stay: "+some(kept, 20, ", "))
	}
	return notes
}
