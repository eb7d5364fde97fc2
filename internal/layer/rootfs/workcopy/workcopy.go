// Package workcopy gives a session a private copy of its workspace. It needs nothing of the
// kernel, so it works on every system.
//
// A [Copy] is a directory with one entry for each [Source]: the workspace, and the git
// directory of a linked worktree. Where nothing is mounted, it also has the home and
// temporary directories. Package snapshot records its states. Each source has a baseline
// with a record of every path, from which Changes and Sync work.
//
// The first state is recorded while the files are copied. So a checkpoint costs only what has
// changed, and a merge finds the text that both sides began with.
//
// The part that the next checkpoint will fill is called the tip. Until then it holds only the
// baselines' journals.
package workcopy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/snapshot"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Reach says how commands get to the copy.
type Reach int

const (
	// Mounted means that each source's copy is mounted in its place.
	Mounted Reach = iota
	// Confined means that commands use the copy's own path, and Landlock keeps them from the rest.
	Confined
	// Unconfined means that they use that path, and can write anywhere.
	Unconfined
)

// The private directories of a copy that is not Mounted.
const (
	Home = "home"
	Temp = "tmp"
)

// stampsName is a file in a lasting store's scratch directory.
const stampsName = "copy-stamps"

// Config is what a Copy is made from.
type Config struct {
	// Sources starts with the workspace.
	Sources []Source
	Reach   Reach
	// Store takes the checkpoints. It is nil for a sandbox that runs one command and is discarded.
	Store *checkpoint.Store
	// Dir is an existing directory for the copy. A lasting store uses one of its own instead.
	Dir      string
	IDs      ids.Map
	Portable bool   // as in changes.Source
	StateDir string // as in the spec
	// Shield is as in changes.Ledger, for the workspace.
	Shield func(save func(dir string) error) error
	Warn   func(text string) // may be nil
}

// Commit makes parts the state that a lasting session reopens with.
type Commit func(checkpoint.Stacks) error

// Copy is safe for concurrent use.
type Copy struct {
	// turn is a lock whose wait can be cancelled. It guards all that follows.
	turn   chan struct{}
	closed bool
	config Config
	dir    snapshot.Dir
	files  *checkpoint.Part // holds dir, in a lasting store
	position
}

// position is a state that the copy has been at, and what has been noted since.
type position struct {
	// frozenRevision is what revision returned when the newest part was made, or zero.
	frozenRevision int
	parts          []*checkpoint.Part
	tip            *checkpoint.Part
	stack          *snapshot.Stack
	ledgers        map[string]*changes.Ledger // by the name of a source
}

// Open makes a copy of the host's files, if from has no parts. Otherwise from is a checkpoint
// to start with, or the head of a lasting store. The caller commits [Copy.Stacks] afterwards.
func Open(ctx context.Context, config Config, from *checkpoint.Checkpoint) (*Copy, error) {
	c := &Copy{turn: make(chan struct{}, 1), config: config}
	c.dir = snapshot.Dir{Path: config.Dir, IDs: config.IDs}
	for _, s := range config.Sources {
		c.dir.Tops = append(c.dir.Tops, s.Name)
	}
	if config.Reach != Mounted {
		c.dir.Tops = append(c.dir.Tops, Home, Temp)
	}
	var parts, live []*checkpoint.Part
	if from != nil {
		parts, live = from.Parts(checkpoint.Copies), from.Parts(checkpoint.LiveCopy)
	}
	var err error
	switch {
	case len(parts) == 0:
		err = c.create(ctx)
	case len(live) == 0:
		err = c.restore(ctx, parts, func(checkpoint.Stacks) error { return nil })
	case len(live) == 2:
		err = c.reopen(ctx, parts, live[0], live[1])
	default:
		err = errors.New("the session's manifest is damaged")
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("copy the workspace: %w", err), c.Close())
	}
	return c, nil
}

// reopen carries on with the files that a lasting session has left.
func (c *Copy) reopen(ctx context.Context, parts []*checkpoint.Part, files, tip *checkpoint.Part) (err error) {
	c.files, c.dir.Path = files.Hold(), files.Dir
	c.dir.LoadStamps(filepath.Join(c.config.Store.Scratch(), stampsName))
	if _, err := os.Lstat(filepath.Join(tip.Dir, restoringName)); !errors.Is(err, fs.ErrNotExist) {
		return c.restore(ctx, parts, func(checkpoint.Stacks) error { return nil })
	}
	for _, s := range c.config.Sources {
		if err := baseline.Repair(journal(tip, s.Name)); err != nil {
			return err
		}
	}
	if c.position, err = c.load(ctx, parts, tip); err != nil {
		return err
	}
	return c.fit(ctx, refuse)
}

func journal(p *checkpoint.Part, source string) string {
	return filepath.Join(p.Dir, source+"."+baseline.Journal)
}

func journals(parts []*checkpoint.Part, source string) (names []string) {
	for _, p := range parts {
		names = append(names, journal(p, source))
	}
	return names
}

// load reads the state that some parts make. The result holds them, and the tip.
func (c *Copy) load(ctx context.Context, parts []*checkpoint.Part, tip *checkpoint.Part) (p position, err error) {
	var dirs []string
	for _, part := range parts {
		dirs = append(dirs, part.Dir)
	}
	if p.stack, err = snapshot.Load(ctx, dirs); err != nil {
		return position{}, err
	}
	p.ledgers = map[string]*changes.Ledger{}
	for _, s := range c.config.Sources {
		base, err := baseline.Load(append(journals(parts, s.Name), journal(tip, s.Name)))
		if err != nil {
			return position{}, err
		}
		p.ledgers[s.Name] = &changes.Ledger{Baseline: base}
	}
	p.ledgers[state.WorkspaceUpper].Shield = c.config.Shield
	for _, part := range parts {
		p.parts = append(p.parts, part.Hold())
	}
	p.tip = tip.Hold()
	p.attach()
	return p, nil
}

// attach makes the baselines write to the tip.
func (p *position) attach() {
	for name, l := range p.ledgers {
		l.Baseline.Attach(journal(p.tip, name), journals(p.parts, name))
	}
}

func (p *position) flush() (err error) {
	for _, l := range p.ledgers {
		err = errors.Join(err, l.Baseline.Flush())
	}
	return err
}

// leave releases the parts. A Set that is applied later changes none of them.
func (p *position) leave() error {
	for _, l := range p.ledgers {
		l.Baseline.Attach("", nil)
	}
	if p.tip == nil {
		return nil
	}
	return checkpoint.Release(append(slices.Clone(p.parts), p.tip)...)
}

// Dir is the directory that holds the copies and the private directories.
func (c *Copy) Dir() string { return c.dir.Path }

// Workdir is the workspace's copy.
func (c *Copy) Workdir() string { return filepath.Join(c.Dir(), state.WorkspaceUpper) }

// Stacks returns the parts that a lasting store has to commit.
func (c *Copy) Stacks() checkpoint.Stacks {
	c.turn <- struct{}{}
	defer c.unlock()
	return c.stacks(c.parts, c.tip)
}

func (c *Copy) stacks(parts []*checkpoint.Part, tip *checkpoint.Part) checkpoint.Stacks {
	if c.files == nil {
		return nil
	}
	return checkpoint.Stacks{checkpoint.Copies: parts, checkpoint.LiveCopy: {c.files, tip}}
}

func (c *Copy) lock(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if c.closed {
		c.unlock()
		return spec.ErrClosed
	}
	return nil
}

func (c *Copy) unlock() { <-c.turn }

// Close releases the parts. Config.Dir is the caller's to remove, and the store the
// caller's to close. It may be called more than once, and on nil.
func (c *Copy) Close() error {
	if c == nil || c.lock(context.Background()) != nil {
		return nil
	}
	defer c.unlock()
	c.closed = true
	if c.files == nil {
		return c.leave()
	}
	c.saveStamps()
	return errors.Join(c.flush(), c.leave(), checkpoint.Release(c.files))
}

func (c *Copy) saveStamps() {
	if c.files != nil {
		_ = c.dir.SaveStamps(filepath.Join(c.config.Store.Scratch(), stampsName)) // they only save time
	}
}
