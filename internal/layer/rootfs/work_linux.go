package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/workcopy"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Work is what a session's commands have written. An overlay cannot gain or lose a layer
// while it is mounted, so a session goes from one sandbox to the next, and its Work passes
// from each one's Files to the next.
//
// The methods that change a Work need the session to themselves.
type Work struct {
	root *Root

	// State is the session's directory on the host's disk, or empty if it needs none.
	// It holds the upper directories of overlays, or the private directories of a
	// sandbox without mounts.
	State  string
	keeper state.Keeper
	// keeping is held while the frozen layers are copied for the keeper.
	keeping sync.Mutex
	// keptFrozen says that the keeper's copy shows what the frozen layers do.
	keptFrozen bool

	// tempAlias is a short path to the temporary directory of a sandbox without mounts, or empty.
	tempAlias string

	// head holds the frozen layers and the shields. It is nil without Begin.
	head *checkpoint.Checkpoint
	// frozenRevision is that of the baseline in the frozen layers' journals.
	frozenRevision int
	// store takes new layers. It is nil until the first is made, unless it is lasting.
	store *checkpoint.Store
	// live holds a lasting session's upper directories, in place of State.
	live *checkpoint.Part
	// layered says that the home and the temporary directories have moved from memory to disk.
	layered bool
	// privateBound is their limit on disk if the policy has none, or zero. See BoundPrivate.
	privateBound int64
	// reopened says that a crash may have left paths of a linked git directory without records.
	reopened bool

	// copy stands in for the workspace's overlay, from the first Show on. copied is the parts
	// that a lasting store has committed for it, and copySize its size at that Show.
	copy     *workcopy.Copy
	copied   checkpoint.Stacks
	copySize int64

	ledger    *changes.Ledger
	workspace fs.FileInfo // a copy-on-write workspace's host directory, at the first Show
	current   atomic.Pointer[Files]
	// shielding is held while another session's Apply adds to the current sandbox's shield.
	shielding sync.Mutex
	// releaseNotifier ends the hold that Begin takes.
	releaseNotifier func()
}

// NewWork returns an empty Work. Call Reserve before the first Show.
func (r *Root) NewWork() *Work {
	return &Work{root: r, ledger: &changes.Ledger{Baseline: baseline.New()}, releaseNotifier: func() {}}
}

// Reserve makes the state directory, if Survey has found that sandboxes need one.
func (w *Work) Reserve() error {
	if !w.root.needsState {
		return nil
	}
	return w.makeState()
}

func (w *Work) makeState() error {
	root, err := state.Open(w.root.config.Spec.StateDir)
	if err == nil {
		w.State, err = root.New()
	}
	if err == nil {
		err = w.giveToCommands(w.State)
	}
	if err != nil {
		return fmt.Errorf("state directory: %w", err)
	}
	return nil
}

// giveToCommands lets the helper make entries in dir under the commands' ids.
func (w *Work) giveToCommands(dir string) error {
	c := &w.root.config
	switch commands := c.commandsOwner(); c.IDs.Kind {
	case ids.Shifted:
		return os.Chown(dir, int(commands.UID), int(commands.GID))
	case ids.Borrowed:
		// Those ids may be a real user's, who must stay out. The helper's capabilities let it
		// in, as long as the directory's group is mapped too.
		return os.Chown(dir, -1, int(commands.GID))
	}
	return nil
}

// liveDir holds the upper directories that checkpoints take.
func (w *Work) liveDir() string {
	if w.live != nil {
		return w.live.Dir
	}
	return w.State
}

func (w *Work) parts(role checkpoint.Role) []*checkpoint.Part {
	if w.head == nil {
		return nil
	}
	return w.head.Parts(role)
}

// topFirst returns the directories of parts, which are listed oldest first.
func topFirst(parts []*checkpoint.Part) (dirs []string) {
	for _, p := range slices.Backward(parts) {
		dirs = append(dirs, p.Dir)
	}
	return dirs
}

func (w *Work) layers() mounts.Layers {
	l := mounts.Layers{Frozen: topFirst(w.parts(checkpoint.Layers)), Private: w.layered && w.root.config.Image == nil}
	if w.live != nil {
		l.Live = w.live.Dir
	}
	return l
}

// stack returns the layers that one overlay has been written to, top first. The live one is
// missing between two sandboxes.
func (w *Work) stack(name string) (dirs []string) {
	for _, dir := range append([]string{w.liveDir()}, topFirst(w.parts(checkpoint.Layers))...) {
		if _, err := os.Lstat(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			dirs = append(dirs, filepath.Join(dir, name))
		}
	}
	return dirs
}

// written describes one overlay's written layers for package changes.
func (w *Work) written(name string) changes.Source {
	source := changes.Source{Upper: filepath.Join(w.liveDir(), name), Map: w.root.config.IDs, Temp: w.root.config.Spec.StateDir}
	if dirs := w.stack(name); len(dirs) > 0 {
		source.Upper, source.Frozen = dirs[0], dirs[1:]
	} else if w.layered {
		source.Upper = "" // nothing was written, and no sandbox has started since
	}
	return source
}

func (w *Work) remove(paths ...string) (err error) {
	agent := owner.New(w.root.config.IDs)
	defer agent.Close()
	for _, name := range paths {
		err = errors.Join(err, agent.RemoveAll(name))
	}
	return err
}

// Close removes the work, unless it is lasting or Keep keeps it. Every process of the
// sandbox has to be dead.
func (w *Work) Close() error {
	defer w.releaseNotifier()
	err := errors.Join(w.copy.Close(), w.removeTempAlias())
	if w.store.Lasting() {
		// An overlay's work directory has mode 0, which would get in the way of rm -r.
		err = errors.Join(err, w.ledger.Baseline.Flush(), w.Ready())
	}
	w.ledger.Baseline.Attach("", nil)
	if w.State != "" && !w.store.Lasting() {
		err = errors.Join(err, w.keeper.Remove(w.State, w.root.config.IDs))
	}
	err = errors.Join(err, w.store.Close(), w.head.Close())
	if w.live != nil {
		err = errors.Join(err, checkpoint.Release(w.live))
	}
	return err
}
