// Package checkpoint keeps the states of sessions on disk.
//
// A [Checkpoint] is a list of parts. A [Part] is a directory that no longer changes, so
// any number of checkpoints and sessions can share it, and a new checkpoint costs only
// the part that is new. What a part holds is up to the code that made it; its [Role]
// says which code that was.
//
// Parts lie in a [Store], which removes each when its last user releases it. A temporary
// store is a state directory. A lasting one is the directory of Sandbox.OpenAt:
//
//	session.json                      the manifest of the session's present state
//	began                             an empty file, dated at the first opening
//	parts/ID/                         the parts
//	checkpoints/NAME/checkpoint.json  manifests of saved checkpoints that share those parts
//	scratch/                          what belongs to no checkpoint, such as caches
//
// A checkpoint that is saved anywhere else has its own checkpoint.json and parts/.
// Renaming a new manifest into place is the only step that changes a lasting session's
// state, so a crash leaves either the old state or the new one.
package checkpoint

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/spec"
)

// Role says what a list of parts is for. The values are stored in manifests.
type Role string

const (
	// Layers are the frozen upper directories of overlays, oldest first.
	Layers Role = "layers"
	// Live is the one part of a lasting session that commands still write to. No
	// checkpoint has it.
	Live Role = "live"
	// Shields hold the host's files as they were before an Apply, oldest first. They keep
	// one session's Apply from showing in another before that one syncs.
	Shields Role = "shields"
	// Copies are snapshots of plain directories.
	Copies Role = "copies"
	// LiveCopy is the directory of a lasting session's copy, and the part that its next
	// checkpoint will fill. No checkpoint has it.
	LiveCopy Role = "live-copy"
	// Machine is a microVM's memory and disk.
	Machine Role = "machine"
)

// Stacks lists parts by their role.
type Stacks map[Role][]*Part

// ErrClosed is the error for the use of a closed Checkpoint.
var ErrClosed = fmt.Errorf("the checkpoint is %w", spec.ErrClosed)

// Checkpoint is one state of a session. It is safe for concurrent use.
type Checkpoint struct {
	Origin Origin

	mu       sync.Mutex
	stacks   Stacks // nil once closed
	baseline *baseline.Baseline
	onShield func()
}

// New returns a checkpoint that holds the parts until Close. The caller keeps its own
// holds on them. base may be nil, and is otherwise what the parts' journals say, which
// saves reading them.
func New(origin Origin, stacks Stacks, base *baseline.Baseline) *Checkpoint {
	c := &Checkpoint{Origin: origin, stacks: Stacks{}, baseline: base.Fork()}
	for role, parts := range stacks {
		for _, p := range parts {
			c.stacks[role] = append(c.stacks[role], p.Hold())
		}
	}
	c.register()
	return c
}

// Clone returns a checkpoint of the same state, which has to be closed by itself.
// Code that is handed a user's checkpoint clones it first, since the user may close it
// at any time.
func (c *Checkpoint) Clone() (*Checkpoint, error) {
	shielding.RLock() // or the clone could miss a shield
	defer shielding.RUnlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stacks == nil {
		return nil, ErrClosed
	}
	return New(c.Origin, c.stacks, c.baseline), nil
}

// Parts returns the parts of one role, which stay valid until Close or Set.
func (c *Checkpoint) Parts(role Role) []*Part {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.stacks[role])
}

// Set replaces the parts of one role. It is for a checkpoint that has not been handed
// out, and for the one by which a session tracks its own state. base is as in New.
func (c *Checkpoint) Set(role Role, parts []*Part, base *baseline.Baseline) error {
	parts = slices.Clone(parts)
	for _, p := range parts {
		p.Hold()
	}
	c.mu.Lock()
	old := c.stacks[role]
	c.stacks[role], c.baseline = parts, base.Fork()
	c.mu.Unlock()
	return Release(old...)
}

func (c *Checkpoint) all() Stacks {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.stacks)
}

// CheckPresent fails if a part's directory has been removed, which would otherwise look like a
// part with nothing in it. It may be called on nil.
func (c *Checkpoint) CheckPresent() error {
	if c == nil {
		return nil
	}
	for _, parts := range c.all() {
		for _, p := range parts {
			if _, err := os.Lstat(p.Dir); err != nil {
				return fmt.Errorf("a checkpoint's files are gone from %s: %w", p.store.dir, err)
			}
		}
	}
	return nil
}

// Journals returns the paths of the baseline's journals in some parts. A part may lack one.
func Journals(parts []*Part) (paths []string) {
	for _, p := range parts {
		paths = append(paths, filepath.Join(p.Dir, baseline.Journal))
	}
	return paths
}

// Baseline returns a private copy of the baseline in the parts of one role.
func (c *Checkpoint) Baseline(role Role) (*baseline.Baseline, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.baseline == nil {
		loaded, err := baseline.Load(Journals(c.stacks[role]))
		if err != nil {
			return nil, err
		}
		c.baseline = loaded
	}
	return c.baseline.Fork(), nil
}

// Record returns a path's own record, if the baseline is in memory.
func (c *Checkpoint) Record(name string) (r baseline.Record, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.baseline == nil {
		return r, false
	}
	return c.baseline.Own(name)
}

// Close releases the parts. It may be called more than once, and on nil.
func (c *Checkpoint) Close() error {
	if c == nil {
		return nil
	}
	c.unregister()
	c.mu.Lock()
	stacks := c.stacks
	c.stacks, c.baseline = nil, nil
	c.mu.Unlock()
	return Release(slices.Concat(slices.Collect(maps.Values(stacks))...)...)
}
