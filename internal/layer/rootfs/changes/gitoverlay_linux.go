package changes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/commits"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// GitOverlay is the overlay of the git directory of a workspace that commands write to
// directly. History that has landed is removed from its upper layer, so that commands see
// the host's again. The rest, such as settings and the state of a rebase, stays there.
// It is safe for concurrent use.
type GitOverlay struct {
	// Source has the shared git directory as Lower. GitDir is as commits.Locate returns it.
	Source Source
	GitDir string
	// Refresh makes the mount forget what it has cached of both layers.
	Refresh func() error
	// Idle, if not nil, reports whether no process is running. A lock file is then one that a
	// killed git has left.
	Idle func() bool

	mu    sync.Mutex
	ended bool
}

// Moment says when [GitOverlay.Land] is called.
type Moment int

const (
	// BeforeCommand leaves any failure for the command's end.
	BeforeCommand Moment = iota
	// AfterCommand leaves a failure for later if git is still at work inside.
	AfterCommand
	// AtEnd is when every process has ended. Later calls do nothing.
	AtEnd
)

// Land lands the history that commands have written. If it cannot, it sets that history
// aside and returns a *spec.Kept. After any other error the upper layer still has it.
func (g *GitOverlay) Land(ctx context.Context, moment Moment) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ended {
		return nil
	}
	g.ended = moment == AtEnd
	repository, err := commits.Open(g.GitDir, g.Source.Lower)
	if err != nil {
		return err
	}
	agent := owner.New(g.Source.Map)
	defer agent.Close()
	top, err := openTree(agent, g.Source.Upper, "")
	if owner.Gone(err) {
		return nil // the sandbox was never set up
	} else if err != nil {
		return err
	}
	defer top.close()
	upper := gitUpper{top, repository}

	before, err := upper.survey()
	var set *Set
	if err == nil && len(before.files) > 0 {
		set, err = g.land(ctx, agent)
	}
	if set != nil {
		defer set.Close()
	}
	// Git may be running inside, in the background or for another command.
	after, _ := upper.survey()
	busy := moment != AtEnd && (after.locked && (g.Idle == nil || !g.Idle()) || !maps.Equal(before.files, after.files))
	switch {
	case busy || err != nil && moment == BeforeCommand:
		return g.Refresh()
	case err != nil && (set == nil || errors.Is(err, ErrUnfinished)):
		return err
	case err != nil:
		dir, errKeep := g.setAside(ctx, set)
		if errKeep != nil {
			return errors.Join(err, errKeep)
		}
		err = &spec.Kept{Err: err, Dir: dir}
	}
	return errors.Join(err, g.startAfresh(upper, after, moment))
}

// land returns the changes even if they could not land.
func (g *GitOverlay) land(ctx context.Context, agent *owner.Agent) (*Set, error) {
	if g.Source.Ledger == nil {
		g.Source.Ledger = new(Ledger)
	}
	set, err := Scan(ctx, g.Source)
	if err != nil {
		return nil, err
	}
	w := newGitWork(set, ".", g.GitDir, g.Source.Lower)
	if w.err != nil || len(w.pending) == 0 {
		return set, w.err
	}
	return set, w.landOutside(ctx, enterNative(ctx, agent, w.from.source.Temp), func() error { return nil })
}

// setAside writes the history as a repository to fetch from, and returns its path.
func (g *GitOverlay) setAside(ctx context.Context, set *Set) (string, error) {
	root, err := state.Open(g.Source.Temp)
	if err != nil {
		return "", err
	}
	left, dir := (&Set{git: set}).LeftOut(), root.Name(".left-out")
	if left.Len() == 0 { // only the index has changed
		left.addFiles(set)
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	if err := left.Write(ctx, dir); err != nil {
		return "", errors.Join(fmt.Errorf("keep the commits: %w", err), state.Remove(dir, ids.Map{}))
	}
	if len(left.Repositories) > 0 {
		dir = path.Join(dir, left.Repositories[0])
	}
	return dir, nil
}

func (l *LeftOut) addFiles(set *Set) {
	for _, e := range set.entries {
		if e.new.isBlob() {
			l.files = append(l.files, looseFile{e.path, e.new, set.content, e.old.size})
		}
	}
}

// startAfresh shows commands the host's history as it is now.
func (g *GitOverlay) startAfresh(upper gitUpper, found gitSurvey, moment Moment) error {
	if len(found.files) > 0 {
		if err := upper.clear(found, g.Source.Lower); err != nil {
			return cmp.Or(g.Refresh(), fmt.Errorf("clear the overlay of %s: %w", g.Source.Lower, err))
		}
	}
	g.Source.Ledger, g.Source.Since = nil, time.Now()
	if moment == BeforeCommand {
		AwaitFileClock(g.Source.Since)
	}
	return g.Refresh()
}

// gitUpper is the upper layer of a GitOverlay.
type gitUpper struct {
	*tree
	repository *commits.Repository
}

// gitSurvey is the state of an upper layer's history, apart from its objects.
type gitSurvey struct {
	// files has the ctime of each file that may come back, and of whatever hides the
	// host's directories of such files.
	files  map[string]unix.Timespec
	locked bool // git has a lock there
}

// walk visits each path beneath dir that enter accepts, a directory after its contents.
func (u gitUpper) walk(dir string, enter func(name string) bool, visit func(name string, st *unix.Stat_t) error) error {
	if strings.Count(dir, "/") >= owner.MaxDepth {
		return owner.ErrTooDeep
	}
	names, err := u.list(dir)
	for i := 0; i < len(names) && err == nil; i++ {
		name := path.Join(dir, names[i])
		var st unix.Stat_t
		if st, err = u.stat(name); owner.Gone(err) {
			err = nil
			continue
		}
		if err == nil && st.Mode&typeMask == typeDir && enter(name) {
			err = u.walk(name, enter, visit)
		}
		if err == nil {
			err = visit(name, &st)
		}
	}
	return err
}

func (u gitUpper) survey() (gitSurvey, error) {
	s := gitSurvey{files: map[string]unix.Timespec{}}
	err := u.walk(".", u.repository.Holds, func(name string, st *unix.Stat_t) error {
		s.locked = s.locked || u.repository.ComesBack(strings.TrimSuffix(name, ".lock")) && path.Ext(name) == ".lock"
		if (u.repository.ComesBack(name) || u.repository.Holds(name)) && (st.Mode&typeMask != typeDir || u.opaque(name)) {
			s.files[name] = changedAt(st)
		}
		return nil
	})
	return s, err
}

// changedAt returns zero for a whiteout. Those are links to one inode, whose ctime changes
// with each of them.
func changedAt(st *unix.Stat_t) unix.Timespec {
	if owner.Whiteout(st) {
		return unix.Timespec{}
	}
	return st.Ctim
}

// clear removes the files that were surveyed, and all that hides the host's objects.
// Objects that the host lacks stay, because FETCH_HEAD or a rebase may need them.
func (u gitUpper) clear(found gitSurvey, lower string) error {
	enter := func(name string) bool { return u.repository.Holds(name) || inObjects(name) }
	return u.walk(".", enter, func(name string, st *unix.Stat_t) error {
		ctime, surveyed := found.files[name]
		switch isDir := st.Mode&typeMask == typeDir; {
		case isDir && enter(name):
			return u.clearDir(name)
		case surveyed && ctime == changedAt(st), inObjects(name) && (owner.Whiteout(st) || isLooseObject(name) && exists(lower+"/"+name)):
			dir, err := u.dir(path.Dir(name))
			if err != nil {
				return err
			}
			return u.agent.RemoveAt(dir, path.Base(name))
		}
		return nil
	})
}

// clearDir lets the host's files show through a directory.
func (u gitUpper) clearDir(name string) error {
	// An empty directory would hide a ref of the same name. Others stay, since the mount
	// could not write to one that was removed while a process was using it.
	if strings.Count(strings.TrimPrefix(name, "logs/"), "/") > 1 && u.repository.ComesBack(name) {
		if dir, err := u.dir(path.Dir(name)); err == nil && unix.Unlinkat(dir, path.Base(name), unix.AT_REMOVEDIR) == nil {
			return nil
		}
	}
	if !u.opaque(name) {
		return nil
	}
	dir, err := u.dir(name)
	if err != nil {
		return err
	}
	return unix.Removexattr(fdPath(dir), "user.overlay.opaque")
}

func (u gitUpper) opaque(name string) bool {
	dir, err := u.dir(name)
	if err == nil {
		dir, err = u.agent.OpenDir(dir, ".")
	}
	if err != nil {
		return false
	}
	defer unix.Close(dir)
	opaque, _ := u.agent.Opaque(dir)
	return opaque
}

// inObjects reports whether a path is in the store of git or of Git LFS, or leads to one.
func inObjects(name string) bool {
	return pathname.Within(name, "objects") || name == "lfs" || pathname.Within(name, "lfs/objects")
}

func isLooseObject(name string) bool {
	parts := strings.Split(name, "/")
	return len(parts) == 3 && parts[0] == "objects" && !slices.Contains([]string{"info", "pack"}, parts[1]) || commits.IsLargeFile(name)
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}
