package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const (
	savedDir   = "checkpoints"
	scratchDir = "scratch"
	// beganFile is empty, and only its modification time counts. An older session has none.
	beganFile = "began"

	lockPatience = 100 * time.Millisecond
)

// ErrInUse says that a directory is open elsewhere.
var ErrInUse = errors.New("it is in use by another session or process")

// sessions has the lasting stores that are open in this process, by directory.
var sessions sync.Map

// lasting is what a store has while its session is open.
//
// Two locks guard the directory. The session's exclusive lock on the directory itself
// keeps other sessions out. Every store that holds parts has a shared lock on parts/,
// because a checkpoint or a fork can outlive the session. No part that was found on disk
// is removed unless that lock shows that there is no other such store.
type lasting struct {
	dir    string
	unlock func()
	head   []*Part // what session.json names
}

// OpenAt opens the lasting store in dir, or makes one if dir is missing or empty. head is
// the state that was last committed, and has no parts in a new store.
func OpenAt(dir string, origin Origin) (_ *Store, head *Checkpoint, err error) {
	s, head, err := openAt(dir, origin)
	if err != nil {
		return nil, nil, fmt.Errorf("open the session in %s: %w", dir, err)
	}
	return s, head, nil
}

func openAt(dir string, origin Origin) (*Store, *Checkpoint, error) {
	dir, err := makePrivate(dir)
	if err != nil {
		return nil, nil, err
	}
	// If a process is killed while it starts a helper, that child has its locks until execve.
	unlock, err := lockDir(dir, true)
	for deadline := time.Now().Add(lockPatience); errors.Is(err, ErrInUse) && time.Now().Before(deadline); {
		time.Sleep(2 * time.Millisecond)
		unlock, err = lockDir(dir, true)
	}
	if err != nil {
		return nil, nil, err
	}
	s := newStore(dir, origin.IDs, true, func() error { return nil })
	s.lasting = &lasting{dir: dir, unlock: unlock}
	head, err := s.openHead(origin)
	if err != nil {
		return nil, nil, errors.Join(err, s.Close())
	}
	sessions.Store(dir, s)
	return s, head, nil
}

func (s *Store) openHead(origin Origin) (*Checkpoint, error) {
	m, err := readManifest(filepath.Join(s.dir, sessionFile))
	if errors.Is(err, fs.ErrNotExist) {
		m = newManifest(origin, nil)
		err = s.create(m)
	}
	if err != nil {
		return nil, err
	}
	if err := origin.Admit("it", m.Origin); err != nil {
		return nil, err
	}
	for _, name := range []string{partsDir, savedDir, scratchDir} {
		if err := makeSearchable(filepath.Join(s.dir, name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	alone := s.alone()
	if err := s.lockParts(); err != nil {
		return nil, err
	}
	head, err := s.load(m)
	if err != nil {
		return nil, err
	}
	s.lasting.head = hold(head.all())
	s.collect(alone)
	return head, nil
}

// create writes the first manifest. It comes before all else, so that a crash leaves
// a directory that is either empty or a session.
func (s *Store) create(m *manifest) error {
	if err := checkEmpty(s.dir, sessionFile+draftSuffix); err != nil {
		return fmt.Errorf("%w, and has no %s", err, sessionFile)
	}
	if err := os.Chmod(s.dir, 0o700); err != nil {
		return err
	}
	if err := m.write(filepath.Join(s.dir, sessionFile)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.dir, beganFile), nil, 0o600)
}

// Began returns when the lasting session in dir was first opened, or the zero time if that is not known.
func Began(dir string) time.Time {
	info, err := os.Stat(filepath.Join(dir, beganFile))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// alone reports whether no other store holds parts in this directory.
func (s *Store) alone() bool {
	unlock, err := lockDir(filepath.Join(s.dir, partsDir), true)
	if err == nil {
		unlock()
	}
	return err == nil
}

func (s *Store) lockParts() error {
	unlock, err := lockDir(filepath.Join(s.dir, partsDir), false)
	if err == nil {
		s.finish = func() error { unlock(); return nil }
	}
	return err
}

// collect pins the parts that saved checkpoints name, and removes those that nothing
// names. If the store is not alone, or a manifest cannot be read, it pins them all.
func (s *Store) collect(alone bool) {
	saved, err := os.ReadDir(filepath.Join(s.dir, savedDir))
	sure := alone && err == nil
	for _, entry := range saved {
		m, err := readManifest(filepath.Join(s.dir, savedDir, entry.Name(), checkpointFile))
		if err != nil {
			sure = sure && errors.Is(err, fs.ErrNotExist)
			continue
		}
		for _, id := range slices.Concat(slices.Collect(maps.Values(m.Parts))...) {
			s.pinned[id] = true
		}
	}
	found, _ := os.ReadDir(filepath.Join(s.dir, partsDir))
	for _, entry := range found {
		id := entry.Name()
		if !sure {
			s.pinned[id] = true
		}
		if !s.pinned[id] && s.parts[id] == nil {
			_ = removeTree(filepath.Join(s.dir, partsDir, id), s.ids) // the next opening tries again
		}
	}
}

func hold(stacks Stacks) (held []*Part) {
	for _, parts := range stacks {
		for _, p := range parts {
			held = append(held, p.Hold())
		}
	}
	return held
}

func (l *lasting) close() error {
	sessions.Delete(l.dir)
	err := Release(l.head...)
	l.unlock()
	return err
}

// Lasting reports whether the store is from OpenAt. It may be called on nil.
func (s *Store) Lasting() bool { return s != nil && s.lasting != nil }

// Dir is the store's directory.
func (s *Store) Dir() string { return s.dir }

// Scratch is a lasting store's directory for what belongs to no checkpoint.
func (s *Store) Scratch() string { return filepath.Join(s.dir, scratchDir) }

// Commit makes these parts the state that the next OpenAt finds. They must be the
// store's own: see Adopt. It does nothing in a temporary store.
func (s *Store) Commit(origin Origin, stacks Stacks) error {
	if !s.Lasting() {
		return nil
	}
	if err := newManifest(origin, stacks).write(filepath.Join(s.dir, sessionFile)); err != nil {
		return err
	}
	old := s.lasting.head
	s.lasting.head = hold(stacks)
	_ = Release(old...) // the next opening removes what is left
	return nil
}

// Adopt returns a clone of c whose parts a lasting store can commit, and copies those
// that lie elsewhere. Shields stay where they are, since they are not committed.
func (s *Store) Adopt(ctx context.Context, c *Checkpoint) (*Checkpoint, error) {
	c, err := c.Clone()
	if err != nil || !s.Lasting() {
		return c, err
	}
	for role, parts := range c.all() {
		if role == Shields {
			continue
		}
		own, err := s.adopt(ctx, parts)
		if err == nil {
			err = c.Set(role, own, c.baseline)
		}
		if err := errors.Join(err, Release(own...)); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

// adopt returns what it has made even with an error, for the caller to release.
func (s *Store) adopt(ctx context.Context, parts []*Part) (own []*Part, err error) {
	for _, p := range parts {
		if p.store.dir == s.dir {
			own = append(own, s.hold(p.id))
			continue
		}
		twin, err := s.NewPart()
		if err != nil {
			return own, err
		}
		own = append(own, twin)
		if err := copyTree(ctx, twin.Dir, p.Dir, s.ids); err != nil {
			return own, err
		}
	}
	return own, nil
}
