package e2e

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/rootfs"
)

// The steps of a history in TestSessionsMatchTheModel.

func (w *world) editInside() {
	s, script := w.anySession(), "set -e"
	for range rapid.IntRange(1, 4).Draw(w.r, "edits") {
		place := rapid.SampledFrom([]string{inWork, inWork, inWork, inHome, inTmp}).Draw(w.r, "place")
		tree, kinds, before := s.places()[place], editKinds, maps.Clone(s.work)
		if len(tree) == 0 {
			kinds = []string{"create", "mkdir"}
		}
		if line := w.edit(tree, kinds, func(p string) bool { return place != inWork || s.predictable(p) }); line != "" {
			script += `; cd "$` + place + `"; ` + line
		}
		s.wrote(before)
	}
	w.succeed(s, script)
	w.mayCheck(s)
}

// editTogether has a command and then a person edit one file, which other steps seldom do.
func (w *world) editTogether() {
	s, kinds := w.anySession(), []string{"edit in place", "edit by rename", "append", "chmod"}
	before, after := maps.Clone(s.work), maps.Clone(w.host)
	script := w.edit(s.work, kinds, func(p string) bool { return s.predictable(p) && w.host[p].kind == fileNode })
	if script == "" {
		return
	}
	s.wrote(before)
	w.succeed(s, script)
	if script := w.edit(after, kinds, func(p string) bool { return before[p] != s.work[p] }); script != "" {
		w.personRuns(script, after)
	}
}

func (w *world) succeed(s *modelledSession, script string) {
	w.note("%s: %s", s.name, script)
	if res := w.run(s, placesScript+script); res.ExitCode != 0 {
		w.fail("exit %d: %s", res.ExitCode, res.Stderr)
	}
}

// editStale writes a file that a person has changed since the last Sync. The command may
// have found any version of it, so the model learns which from the outcome.
func (w *world) editStale() {
	s := w.anySession()
	stale := slices.DeleteFunc(pathsOf(s.edited), func(p string) bool {
		return s.settled(p) || !s.reachable(p) ||
			slices.ContainsFunc(ancestorsOf(p), func(dir string) bool { return s.work[dir].kind != dirNode }) ||
			slices.ContainsFunc(s.versions(p), func(n node) bool { return n.kind != fileNode && n.kind != noNode })
	})
	if len(stale) == 0 {
		w.editOnHost()
		return
	}
	p, line := rapid.SampledFrom(stale).Draw(w.r, "path"), w.line()
	script := "test -f " + quoted(p) + " && " + appendScript(p, line)
	w.note("%s: %s", s.name, script)
	changes.AwaitFileClock(time.Now()) // a person and a command do not act within one tick
	if res := w.run(s, script); res.ExitCode != 0 {
		if !slices.Contains(s.versions(p), node{}) {
			w.fail("exit %d: %s", res.ExitCode, res.Stderr)
		}
		return
	}
	got := w.survey(s).found[inWork+"/"+p]
	found := node{got.kind, got.perm, strings.TrimSuffix(got.text, line)}
	if found == got || !slices.Contains(s.versions(p), found) {
		w.fail("%s is %v, want a line added to one of %v", p, got, s.versions(p))
	}
	s.base[p], s.work[p], s.late[p] = found, got, true
	w.counts["stale edits"]++
}

func (w *world) editOnHost() {
	kinds := slices.DeleteFunc(slices.Clone(editKinds), func(kind string) bool { return slices.Contains(renameKinds, kind) })
	after := maps.Clone(w.host)
	if script := w.edit(after, kinds, func(string) bool { return true }); script != "" {
		w.personRuns(script, after)
	}
}

var renameKinds = []string{"rename directory", "rename"}

// renameOnHost ends with a Sync of every session. Without one, an overlay could follow
// the file, and show its later versions at the old path.
func (w *world) renameOnHost() {
	after := maps.Clone(w.host)
	if script := w.edit(after, renameKinds, func(string) bool { return true }); script != "" {
		w.personRuns(script, after)
	}
	for _, s := range w.sessions {
		w.syncSession(s)
		w.mayCheck(s)
	}
}

func (w *world) hostBecomes(after nodes) {
	if script := mirrorScript(w.host, after); script != "" {
		w.personRuns(script, after)
	}
}

func (w *world) personRuns(script string, after nodes) {
	w.note("host: %s", script)
	scriptIn(w.t, w.top+"/host", "set -e; "+script, nil)
	w.hostChanged(after, nil)
}

// hostChanged tells every model of the host's new tree. by is nil for a person.
func (w *world) hostChanged(after nodes, by *modelledSession) {
	for _, s := range w.sessions {
		if s != by {
			s.hostChanged(w.host, after, by == nil)
		}
	}
	for _, c := range w.checkpoints {
		c.hostChanged(w.host, after, by == nil)
	}
	w.host = after
}

func (w *world) apply() {
	s := w.anySession()
	if !w.applySession(s, w.coin("merge")) && w.coin("resolve") {
		w.resolve(s)
	}
	w.mayCheck(w.anySession())
}

// applySession reports whether the changes landed.
func (w *world) applySession(s *modelledSession, merge bool) bool {
	w.note("%s: Apply, merge %v", s.name, merge)
	changes, err := s.Changes(w.t.Context())
	w.must(err)
	defer changes.Close()
	s.converge(w.host)
	listed := map[string]bool{}
	for _, c := range changes.List() {
		listed[c.Path] = true
		// A change needs its directory to be made again, if the host has removed that.
		needed := c.Mode.IsDir() && w.host[c.Path].kind != dirNode && slices.ContainsFunc(s.work.subtree(c.Path), s.changed)
		if !s.changed(c.Path) && !s.stranded[c.Path] && !needed {
			w.fail("Changes lists %s as %s, which the session has not changed", c.Path, c.Kind)
		}
	}
	for _, p := range differences(s.work, s.base) {
		if !listed[p] {
			w.fail("Changes leaves out %s, which went from %v to %v", p, s.base[p], s.work[p])
		}
	}

	var opts []rootfs.ChangeOption
	if merge {
		opts = append(opts, rootfs.Merge())
	}
	want := s.prospect(w.host, merge)
	err = changes.Apply(w.t.Context(), opts...)
	if _, ok := errors.AsType[*rootfs.ConflictError](err); ok && len(want.conflicts)+len(want.doubts) > 0 {
		w.note("  %v", err)
		w.checkHost()
		w.counts["conflicts"]++
		return false
	}
	w.must(err)
	if len(want.conflicts) > 0 {
		w.fail("Apply succeeded, but the host has changed %q", want.conflicts)
	}
	if len(s.prospect(w.host, false).conflicts) > 0 {
		w.counts["merges"]++
	} else if !maps.Equal(w.host, want.host) {
		w.counts["applies"]++
	}
	w.hostChanged(want.host, s)
	s.landed(want.host)
	w.checkHost()
	return true
}

// resolve has the person take the session's side in every conflict. After that the
// rest must land.
func (w *world) resolve(s *modelledSession) {
	want, after := s.prospect(w.host, false), maps.Clone(w.host)
	for _, p := range slices.Concat(want.conflicts, want.doubts) {
		top, _, _ := strings.Cut(p, "/")
		for _, q := range slices.Concat(after.subtree(top), s.work.subtree(top)) {
			after.set(q, s.work[q])
		}
	}
	w.hostBecomes(after)
	if !w.applySession(s, false) {
		w.fail("the conflict outlasts its cause")
	}
}

func (w *world) sync() {
	s := w.anySession()
	w.syncSession(s)
	w.mayCheck(s)
}

func (w *world) syncSession(s *modelledSession) {
	w.note("%s: Sync", s.name)
	w.must(s.Sync(w.t.Context()))
	s.sync(w.host)
}

func (w *world) checkpoint() {
	s := w.anySession()
	c := &modelledCheckpoint{name: w.name("c"), model: s.clone()}
	w.note("%s = %s.Checkpoint", c.name, s.name)
	var err error
	c.Checkpoint, err = s.Checkpoint(w.t.Context())
	w.must(err)
	w.checkpoints = append(w.checkpoints, c)
	if s.ended != nil {
		w.counts["checkpoints beside a process"]++
	}
	w.mayCheck(s)
}

func (w *world) restore() {
	s := w.anySession()
	w.restoreTo(s, w.anyCheckpoint())
	w.mayCheck(s)
}

func (w *world) restoreTo(s *modelledSession, c *modelledCheckpoint) {
	w.note("%s: Restore %s", s.name, c.name)
	w.must(s.Restore(w.t.Context(), c.Checkpoint))
	s.model = c.reopened()
	w.awaitProcess(s)
}

func (w *world) fork() {
	c := w.anyCheckpoint()
	if len(w.sessions) == 3 {
		w.closeSession(w.anySession())
	}
	s := &modelledSession{name: w.name("s"), model: c.reopened()}
	w.sessions = append(w.sessions, s)
	if w.coin("lasting") {
		w.openAt(s)
		w.restoreTo(s, c)
	} else {
		w.note("%s = Resume %s", s.name, c.name)
		var err error
		s.Session, err = w.sb.Resume(w.t.Context(), c.Checkpoint)
		w.must(err)
	}
	w.counts["forks"]++
	w.mayCheck(s)
}

func (w *world) reopen() {
	s := w.anySession()
	if s.dir == "" {
		return
	}
	w.note("%s: Close", s.name)
	w.must(s.Close())
	w.awaitProcess(s)
	if w.coin("edit meanwhile") {
		w.editOnHost()
	}
	w.openAt(s)
	s.model = s.reopened()
	w.counts["reopenings"]++
	w.mayCheck(s)
}

// saveAndLoad replaces a checkpoint with its saved form, in a directory of its own or
// in a session's.
func (w *world) saveAndLoad() {
	c, dir := w.anyCheckpoint(), w.top
	if s := w.anySession(); s.dir != "" && w.coin("in a session's directory") {
		dir = s.dir + "/checkpoints"
	}
	dir += "/" + w.name("saved")
	w.note("%s: Save to %s, Close, LoadCheckpoint", c.name, strings.TrimPrefix(dir, w.top))
	w.must(c.Save(w.t.Context(), dir))
	w.must(c.Close())
	loaded, err := sandbox.LoadCheckpoint(dir)
	w.must(err)
	c.Checkpoint = loaded
}

// drop closes a session or a checkpoint, whose files the others may share.
func (w *world) drop() {
	if len(w.sessions) > 1 && w.coin("a session") {
		w.closeSession(w.anySession())
		return
	}
	c := w.anyCheckpoint()
	w.note("%s: Close", c.name)
	w.must(c.Close())
	w.checkpoints = slices.DeleteFunc(w.checkpoints, func(other *modelledCheckpoint) bool { return other == c })
}

func (w *world) closeSession(s *modelledSession) {
	w.note("%s: Close", s.name)
	w.must(s.Close())
	w.sessions = slices.DeleteFunc(w.sessions, func(other *modelledSession) bool { return other == s })
}

func (w *world) toggleProcess() {
	s := w.anySession()
	if s.ended != nil {
		w.note("%s: end the process", s.name)
		s.kill()
		w.awaitProcess(s)
		return
	}
	w.note("%s: start a process", s.name)
	ctx, cancel := context.WithCancel(w.t.Context())
	s.kill = cancel
	p, err := s.Start(ctx, sandbox.Command("sleep", "3600"))
	w.must(err)
	ended := make(chan struct{})
	go func() {
		_, _ = p.Wait()
		close(ended)
	}()
	s.ended = ended
}

func (w *world) awaitProcess(s *modelledSession) {
	if s.ended == nil {
		return
	}
	select {
	case <-s.ended:
		s.ended = nil
	case <-time.After(patience):
		w.fail("the background process of %s carries on", s.name)
	}
}
