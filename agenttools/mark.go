package agenttools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
)

// mark is the session's files at one moment.
type mark struct {
	clock int
	// state is nil in a microVM, unless undo may come back to the mark.
	state *checkpoint.Checkpoint
	// survey is set in a microVM, whose checkpoints cannot be compared.
	survey survey
	holds  int
}

func (m *mark) hold() *mark {
	if m != nil {
		m.holds++
	}
	return m
}

func (m *mark) release() {
	if m == nil {
		return
	}
	if m.holds--; m.holds == 0 {
		_ = m.state.Close() // what is left goes with the session's state directory
	}
}

func (s *Set) takeMark(ctx context.Context, restorable bool) (*mark, error) {
	s.history.clock++
	m := &mark{clock: s.history.clock, holds: 1}
	err := s.inner.Call(ctx, func(ctx context.Context) (err error) {
		if restorable || !s.inner.Virtual {
			m.state, err = s.inner.Backend.Mark(ctx)
		}
		if err == nil && s.inner.Virtual {
			m.survey = s.surveyGuest(ctx)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

var errUnmarked = errors.New("a checkpoint is missing")

// compare lists what differs between two marks, either of which may be nil.
func (s *Set) compare(ctx context.Context, from, to *mark) (list []checkpoint.Difference, err error) {
	switch {
	case from == nil, to == nil, s.inner.Virtual && (from.survey == nil || to.survey == nil):
		return nil, errUnmarked
	case s.inner.Virtual:
		return from.survey.compare(to.survey), nil
	}
	err = s.inner.Call(ctx, func(ctx context.Context) (err error) {
		list, err = s.inner.Backend.Compare(ctx, from.state, to.state)
		return err
	})
	return list, err
}

// holdsTooMuch reports whether the steps' checkpoints take more of the disk than WithDiskLimit
// allows, beyond what the session needs anyway. So an undo cannot be used to escape that limit.
func (s *Set) holdsTooMuch(ctx context.Context, steps []*step) bool {
	limit, last := s.inner.Config.Spec.DiskLimit, s.history.last
	if limit == 0 || last == nil || s.inner.Virtual {
		return false
	}
	var states []*checkpoint.Checkpoint
	for _, call := range steps {
		states = append(states, call.before.state)
	}
	return checkpoint.SizeBeyond(ctx, last.state, states) > limit
}

// survey describes some of a guest's files: the workspace's changes, the names at its top,
// and the home without its hidden directories. A file's value changes whenever the file does.
type survey map[surveyed]string

type surveyed struct {
	area checkpoint.Area
	name string
	// listed says that the entry comes from a directory's listing, and not from the changes.
	listed, dir bool
}

// surveyGuest returns nil if it fails.
func (s *Set) surveyGuest(ctx context.Context) survey {
	const maxDirs = 64 // of the home, since each takes a call to the guest
	found := survey{}
	set, err := s.inner.Backend.Changes(ctx, true)
	if err == nil {
		defer set.Close()
		for name, version := range set.Versions() {
			found[surveyed{area: checkpoint.InWorkspace, name: name}] = version
		}
		entries, _ := s.inner.Backend.ReadDir(ctx, ".")
		for _, e := range entries {
			found[surveyed{checkpoint.InWorkspace, e.Name, true, e.Mode.IsDir()}] = ""
		}
	} else if !errors.Is(err, sandbox.ErrConflict) { // which means that there is no workspace
		return nil
	}
	home, err := s.inner.Backend.Home(ctx)
	for dirs, i := []string{"."}, 0; err == nil && i < min(len(dirs), maxDirs); i++ {
		entries, _ := s.inner.Backend.ReadDir(ctx, path.Join(home, dirs[i]))
		for _, e := range entries {
			name, version := path.Join(dirs[i], e.Name), fmt.Sprint(e.Mode, e.Size, e.ModTime.UnixNano())
			if e.Mode.IsDir() {
				version = ""
				if !cacheInHome(name, true) {
					dirs = append(dirs, name)
				}
			}
			found[surveyed{checkpoint.InHome, name, true, e.Mode.IsDir()}] = version
		}
	}
	return found
}

func (from survey) compare(to survey) (list []checkpoint.Difference) {
	all := maps.Clone(from)
	maps.Copy(all, to)
	for file := range all {
		was, existed := from[file]
		is, exists := to[file]
		if was != is || existed != exists {
			list = append(list, checkpoint.Difference{Area: file.area, Name: file.name, Dir: file.dir, Removed: file.listed && !exists})
		}
	}
	slices.SortFunc(list, func(a, b checkpoint.Difference) int { return strings.Compare(a.Name, b.Name) })
	return list
}
