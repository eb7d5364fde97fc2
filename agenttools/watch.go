package agenttools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
)

// This file tells a model what a person has changed beside it. No guard can stop a command from
// replacing a file, so the model has to know.

// Each reply reads the status of every watched file, so only the latest are watched.
const maxWatched, maxWatchedBytes = 256, 32 << 20

// watched is a host file that the model has read or written.
type watched struct {
	resolved, hostPath string
	// told is the host's file as the model last heard of it.
	told hostFile
	// before is the host's file from before a save that the next command may drop, or nil.
	before *hostFile
}

type watchList struct {
	mu    sync.Mutex
	files []*watched // the oldest first
}

// watch is called when the model reads or writes a file. onHost is the host's side of it.
// settled says that the model has dealt with the user's last save, so no command is to be blamed.
func (s *Set) watch(resolved string, onHost hostFile, settled bool) {
	dir, name := s.hostSide(resolved)
	if name == "" {
		return
	}
	l := &s.watched
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &watched{resolved: resolved, hostPath: dir + "/" + name, told: onHost}
	if i := slices.IndexFunc(l.files, func(w *watched) bool { return w.resolved == resolved }); i >= 0 {
		w = l.files[i] // a change since it was told is still news
		if settled {
			w.before = nil
		}
		l.files = slices.Delete(l.files, i, i+1)
	}
	l.files = append(l.files, w)
	held := 0
	for i, w := range slices.Backward(l.files) {
		if held += len(w.told.content); held > maxWatchedBytes || len(l.files)-i > maxWatched {
			l.files = slices.Delete(l.files, 0, i+1)
			break
		}
	}
}

// untouched reports whether the file's status shows that it is still as the model was told.
func (w *watched) untouched() bool {
	info, err := os.Lstat(w.hostPath)
	if err != nil || !info.Mode().IsRegular() {
		return w.told.version == version{}
	}
	return baseline.StampOf(info) == w.told.stamp
}

// settledStamp returns a file's stamp, unless the file could change again within the same tick
// of the clock and keep it.
func settledStamp(info os.FileInfo) baseline.Stamp {
	stamp, tick := baseline.StampOf(info), 20*time.Millisecond
	if stamp.Changed%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	if time.Since(time.Unix(0, stamp.Changed)).Abs() < tick {
		return baseline.Stamp{}
	}
	return stamp
}

// usersEdits returns the notes about the watched files that have changed on the host. It reports
// each change once, so call it only for a reply that the model will get. ran says that the reply
// is about a command that has ended. The caller must then not hold history.mu.
func (s *Set) usersEdits(ctx context.Context, ran bool) (notes []string) {
	if ctx.Err() != nil {
		return nil
	}
	var changed []string
	var atRisk []watched
	s.watched.mu.Lock()
	for _, w := range s.watched.files {
		if !w.untouched() {
			last := w.told
			w.told = s.hostVersion(w.resolved)
			// After an Apply the host has the model's own text.
			if w.told.version != last.version && !s.seen.knows(w.resolved, w.told.version) {
				changed = append(changed, s.shown(w.resolved))
				if w.before == nil {
					w.before = &last
				}
			}
		}
		if ran && w.before != nil {
			atRisk, w.before = append(atRisk, *w), nil
		}
	}
	s.watched.mu.Unlock()
	if len(changed) == 1 {
		notes = append(notes, fmt.Sprintf("the user has changed %s since you read it", changed[0]))
	} else if len(changed) > 1 {
		notes = append(notes, "the user has changed these since you read them: "+some(changed, 10, ", "))
	}
	return append(notes, s.describeDropped(ctx, atRisk)...)
}

// withUsersEdits adds usersEdits to the reply about a command.
func (s *Set) withUsersEdits(ctx context.Context, out Output) Output {
	out.Notes = append(s.usersEdits(ctx, out.Result != nil), out.Notes...)
	return out
}

// shown returns the path of a workspace's file for a note.
func (s *Set) shown(resolved string) string {
	_, name := s.hostSide(resolved)
	return briefPath(name)
}

// loss is a file that lacks an edit that the user has saved.
type loss struct {
	// sure says that the lines were compared.
	sure bool
	// old says that the file is as the host had it before the save.
	old bool
}

// describeDropped names the files in which a command has written over the user's save.
func (s *Set) describeDropped(ctx context.Context, files []watched) (notes []string) {
	losses := map[string]loss{} // by name in the workspace
	for _, w := range files {
		if l, lacks := s.lacksSave(ctx, w); lacks {
			_, name := s.hostSide(w.resolved)
			losses[name] = l
		}
	}
	if len(losses) == 0 {
		return nil
	}
	set, err := s.ownChanges(ctx)
	if err != nil {
		return nil
	}
	defer set.Close()
	// A file that both sides have changed never had the save, which is safe on the host.
	contests := set.Contested(changes.Options{Only: slices.Collect(maps.Keys(losses))})
	for _, c := range contests {
		delete(losses, c.Path)
	}
	notes = describeContests(contests)
	var dropped []string
	verb, own := "has", set.Versions()
	for _, name := range slices.Sorted(maps.Keys(losses)) {
		// Without a change of the session's, either git ignores the file or the save came too late for this call.
		_, listed := own[name]
		if !listed && losses[name].old {
			continue
		}
		dropped = append(dropped, briefPath(name))
		if !listed || !losses[name].sure {
			verb = "may have"
		}
	}
	if len(dropped) == 0 {
		return notes
	}
	remedy := "undo brings it back, and you can then read the file and make your change again"
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	if s.history.never != nil {
		remedy = "tell the user, whose own file still has it"
	}
	return append(notes, fmt.Sprintf("this command %s dropped the user's edit from %s; %s", verb, some(dropped, 10, ", "), remedy))
}

// lacksSave compares the session's file with the host's from before and after a save.
func (s *Set) lacksSave(ctx context.Context, w watched) (_ loss, lacks bool) {
	if w.told.version == (version{}) {
		return loss{}, false // a deletion has no lines to lose
	}
	now := new(textFile)
	if f, err := s.openText(ctx, w.resolved); err == nil {
		defer f.Close()
		now = f
	} else if !errors.Is(err, fs.ErrNotExist) {
		return loss{}, false
	}
	l := loss{sure: max(now.version.size, w.told.size, w.before.size) == 0, old: now.version == w.before.version}
	return l, now.version != w.told.version && (!l.sure || takesBack(w.before.content, w.told.content, now.start))
}

// takesBack reports whether now lacks a line that saved added to before, or has one that it removed.
func takesBack(before, saved, now []byte) bool {
	counts := map[string][3]int{}
	for i, text := range [][]byte{before, saved, now} {
		for line := range bytes.Lines(text) {
			key := string(bytes.TrimRight(line, "\r\n"))
			count := counts[key]
			count[i]++
			counts[key] = count
		}
	}
	for _, n := range counts {
		if n[1] > n[0] && n[2] <= n[0] || n[1] < n[0] && n[2] >= n[0] {
			return true
		}
	}
	return false
}

// ownChanges is the session's UnignoredChanges, except that a failure keeps no files.
func (s *Set) ownChanges(ctx context.Context) (set *changes.Set, err error) {
	err = s.inner.Call(ctx, func(ctx context.Context) (err error) {
		set, err = s.inner.Backend.Changes(ctx, true)
		return err
	})
	return set, err
}

// contests returns those of some files that both the user and the session have changed, by
// resolved path. The session's version of such a file lacks the user's edit.
func (s *Set) contests(ctx context.Context, files map[string]sight) map[string]changes.Contest {
	suspects := map[string]string{}
	for resolved, now := range files {
		if _, name := s.hostSide(resolved); name != "" && s.seen.mayLack(resolved, now) {
			suspects[name] = resolved
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	set, err := s.ownChanges(ctx)
	if err != nil {
		return nil // the diff tool says why
	}
	defer set.Close()
	found := map[string]changes.Contest{}
	for _, c := range set.Contested(changes.Options{Only: slices.Collect(maps.Keys(suspects))}) {
		if resolved, ok := suspects[c.Path]; ok {
			found[resolved] = c
		}
	}
	return found
}

// describeContests says what becomes of the files that both sides have changed.
func describeContests(contests []changes.Contest) (notes []string) {
	var apart, clashing []string
	for _, c := range contests {
		if c.Merges {
			apart = append(apart, briefPath(c.Path))
		} else {
			clashing = append(clashing, briefPath(c.Path))
		}
	}
	describe := func(names []string, outcome string) {
		if slices.Sort(names); len(names) > 0 {
			notes = append(notes, fmt.Sprintf("the user has changed %s too, and your version lacks their edit; %s", some(names, 10, ", "), outcome))
		}
	}
	describe(apart, "applying your changes keeps both edits if the user asks for a merge, and otherwise stops at a conflict")
	describe(clashing, "the edits cannot be merged, so applying your changes will stop at a conflict; tell the user, or undo yours to get their version")
	return notes
}
