package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
)

// unfinishedFile marks a directory that a Save is writing, or was killed in. The next
// Save may clear such a directory.
const unfinishedFile = "checkpoint.unfinished"

// Save writes c to dir, which must be missing or empty.
func (c *Checkpoint) Save(ctx context.Context, dir string) error {
	if err := c.save(ctx, dir); err != nil {
		return fmt.Errorf("save the checkpoint to %s: %w", dir, err)
	}
	return nil
}

func (c *Checkpoint) save(ctx context.Context, dir string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c, err := c.Clone()
	if err != nil {
		return err
	}
	defer c.Close()
	// Shields are a matter between the sessions of one process, and may hold files that the
	// checkpoint's own policy hides.
	if err := c.Set(Shields, nil, c.baseline); err != nil {
		return err
	}
	_, errAbsent := os.Lstat(dir)
	dir, err = makePrivate(dir)
	if err != nil {
		return err
	}
	unlock, err := lockDir(dir, true)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Lstat(filepath.Join(dir, unfinishedFile)); err == nil {
		c.clear(dir)
	}
	if err := checkEmpty(dir, checkpointFile+draftSuffix); err != nil {
		return err
	}
	if session := sessionAbove(dir); session != nil {
		err = c.saveShared(ctx, dir, session)
	} else {
		err = c.saveWhole(ctx, dir)
	}
	if err != nil {
		c.clear(dir)
		if errAbsent != nil {
			_ = os.Remove(dir)
		}
	}
	return err
}

// clear removes what a Save has written. What it cannot remove keeps the marker.
func (c *Checkpoint) clear(dir string) {
	_ = os.Remove(filepath.Join(dir, checkpointFile))
	_ = os.Remove(filepath.Join(dir, unfinishedFile+draftSuffix))
	if err := removeTree(filepath.Join(dir, partsDir), c.Origin.IDs); err == nil {
		_ = os.Remove(filepath.Join(dir, unfinishedFile))
	}
}

// sessionAbove returns the open lasting store that has dir among its saved checkpoints, or nil.
func sessionAbove(dir string) *Store {
	parent := filepath.Dir(dir)
	s, open := sessions.Load(filepath.Dir(parent))
	if !open || filepath.Base(parent) != savedDir {
		return nil
	}
	return s.(*Store)
}

func (c *Checkpoint) saveShared(ctx context.Context, dir string, s *Store) error {
	own, err := s.Adopt(ctx, c)
	if err != nil {
		return err
	}
	defer own.Close()
	stacks := own.all()
	last, err := c.sincePart(s)
	if err != nil {
		return err
	}
	defer Release(last...) //nolint:errcheck // it is pinned, so nothing is removed
	if len(last) > 0 {
		stacks[Layers] = slices.Concat(stacks[Layers], last)
	}
	s.mu.Lock()
	for _, parts := range stacks {
		for _, p := range parts {
			s.pinned[p.id] = true
		}
	}
	s.mu.Unlock()
	m := newManifest(c.Origin, stacks)
	m.Shared = true
	return m.write(filepath.Join(dir, checkpointFile))
}

func (c *Checkpoint) saveWhole(ctx context.Context, dir string) error {
	stacks, marker := c.all(), filepath.Join(dir, unfinishedFile)
	if err := errors.Join(os.Chmod(dir, 0o700), os.WriteFile(marker, nil, 0o600)); err != nil {
		return err
	}
	if err := makeSearchable(filepath.Join(dir, partsDir)); err != nil {
		return err
	}
	m := newManifest(c.Origin, stacks)
	m.Digests = map[string]string{}
	for _, parts := range stacks {
		for _, p := range parts {
			twin := filepath.Join(dir, partsDir, p.id)
			err := makeSearchable(twin)
			if err == nil {
				err = copyTree(ctx, twin, p.Dir, c.Origin.IDs)
			}
			if err == nil {
				m.Digests[p.id], err = digestTree(ctx, twin, c.Origin.IDs)
			}
			if err != nil {
				return err
			}
		}
	}
	last, err := c.sincePart(newStore(dir, c.Origin.IDs, false, nil))
	if err != nil {
		return err
	}
	for _, p := range last {
		m.Parts[Layers] = append(m.Parts[Layers], p.id)
		if m.Digests[p.id], err = digestTree(ctx, p.Dir, c.Origin.IDs); err != nil {
			return err
		}
	}
	// The marker becomes the manifest, so no finished checkpoint is ever marked.
	if err := m.write(marker); err != nil {
		return err
	}
	return os.Rename(marker, filepath.Join(dir, checkpointFile))
}

// sincePart returns one more layer in s, if c's journals lack the time of its last Sync. A
// checkpoint that adds nothing else to the one before it has that time in memory alone.
func (c *Checkpoint) sincePart(s *Store) ([]*Part, error) {
	if c.Origin.Kind != Overlay || c.baseline == nil || c.baseline.Since().IsZero() {
		return nil, nil
	}
	since := c.baseline.Since()
	if baseline.LastSince(Journals(c.Parts(Layers))) == since.UnixNano() {
		return nil, nil
	}
	part, err := s.NewPart()
	if err != nil {
		return nil, err
	}
	b := baseline.New()
	b.Attach(filepath.Join(part.Dir, baseline.Journal), nil)
	b.SetSince(since)
	if err := b.Flush(); err != nil {
		return nil, errors.Join(err, Release(part))
	}
	return []*Part{part}, nil
}

// Load checks the checkpoint that Save wrote to dir, and opens it in place.
func Load(dir string) (*Checkpoint, error) {
	c, err := load(dir)
	if err != nil {
		return nil, fmt.Errorf("load the checkpoint in %s: %w", dir, err)
	}
	return c, nil
}

func load(dir string) (*Checkpoint, error) {
	dir, err := resolveOwn(dir)
	if err != nil {
		return nil, err
	}
	m, err := readManifest(filepath.Join(dir, checkpointFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no checkpoint was saved there, or the saving did not finish: %w", err)
	} else if err != nil {
		return nil, err
	}
	if m.Shared {
		dir = filepath.Dir(filepath.Dir(dir))
	}
	s := newStore(dir, m.Origin.IDs, false, nil)
	if err := s.lockParts(); err != nil {
		return nil, fmt.Errorf("open its files: %w", err)
	}
	defer s.Close()
	c, err := s.load(m)
	if err != nil || m.Shared {
		return c, err
	}
	for _, parts := range c.all() {
		for _, p := range parts {
			digest, err := digestTree(context.Background(), p.Dir, m.Origin.IDs)
			if err == nil && digest != m.Digests[p.id] {
				err = damaged(p.Dir, errors.New("its files have changed since it was saved"))
			}
			if err != nil {
				return nil, errors.Join(err, c.Close())
			}
		}
	}
	return c, nil
}

// makePrivate makes dir if it is missing, and returns what resolveOwn does.
func makePrivate(dir string) (string, error) {
	if dir == "" {
		return "", errors.New("no directory was given")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return resolveOwn(dir)
}

// resolveOwn returns the absolute path of a directory, with symlinks resolved. It refuses
// another user's directory, whose files that user could change while they are in use.
func resolveOwn(dir string) (string, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir) // the working directory's own symlinks
	}
	if err != nil {
		return "", err
	}
	return dir, checkOwner(dir)
}

// checkEmpty fails if dir holds anything but lost+found, or a draft that a crash has left.
func checkEmpty(dir, draft string) error {
	entries, err := os.ReadDir(dir)
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" && e.Name() != draft }) {
		return errors.New("the directory is not empty")
	}
	return err
}
