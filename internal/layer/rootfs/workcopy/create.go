package workcopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/snapshot"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
)

// create copies the host's files, and records them as the first state.
func (c *Copy) create(ctx context.Context) (err error) {
	store := c.config.Store
	if store == nil {
		return c.fill(ctx, nil)
	}
	if err := c.makeFiles(); err != nil {
		return err
	}
	first, err := store.NewPart()
	if err != nil {
		return err
	}
	c.position, err = c.load(ctx, nil, first)
	if err := errors.Join(err, checkpoint.Release(first)); err != nil {
		return err
	}
	err = c.freeze(func(part *snapshot.Writer) error { return c.fill(ctx, part) }, func(checkpoint.Stacks) error { return nil })
	if err == nil {
		c.saveStamps()
	}
	return err
}

// makeFiles makes the directory of a new lasting session.
func (c *Copy) makeFiles() (err error) {
	if !c.config.Store.Lasting() || c.files != nil {
		return nil
	}
	if c.files, err = c.config.Store.NewPart(); err == nil {
		c.dir.Path = c.files.Dir
	}
	return err
}

func (c *Copy) fill(ctx context.Context, part *snapshot.Writer) error {
	to, err := c.dir.Fill(ctx, part)
	if err != nil {
		return err
	}
	defer to.Close()
	began := time.Now()
	defer changes.AwaitFileClock(began)
	for _, s := range c.config.Sources {
		from, err := c.openHost(s)
		if err != nil {
			return err
		}
		job := copier{host: from, to: to}
		if l := c.ledgers[s.Name]; l != nil {
			job.base = l.Baseline
			job.base.SetSince(began)
		}
		err = job.run(ctx)
		from.tree.Close()
		if err != nil {
			return err
		}
	}
	if err := to.Finish(); err != nil {
		return err
	}
	return c.makeTops()
}

// makeTops makes the directories that are missing from the top of the copy.
func (c *Copy) makeTops() error {
	t, err := nofollow.Open(c.Dir(), nofollow.Write)
	if err != nil {
		return err
	}
	defer t.Close()
	for _, name := range c.dir.Tops {
		if err := t.Top().Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// copier copies one source.
type copier struct {
	*host
	to   *snapshot.Filler
	base *baseline.Baseline // nil if nothing is recorded
	// unread lists the paths that were left out, though the policy does not hide them.
	unread []string
}

func (c *copier) run(ctx context.Context) error {
	if _, err := c.copy(ctx, "."); err != nil {
		return fmt.Errorf("%s: %w", c.Dir, err)
	}
	err := c.tree.Walk(ctx, ".", func(name string, info fs.FileInfo) (enter bool, err error) {
		if c.omits(name) {
			return false, nil
		}
		if made, ok := c.mask(name, info); ok {
			return false, c.standIn(ctx, name, made)
		}
		if c.shows(info) {
			if enter, err = c.copy(ctx, name); !errors.Is(err, errUnreadable) {
				return enter, err
			}
		}
		if !snapshot.Outline(info).Exists() {
			return false, nil
		}
		c.unread = append(c.unread, path.Join(c.Dir, name))
		return false, c.standIn(ctx, name, c.closed(info))
	})
	if len(c.unread) > 0 && c.config.Warn != nil {
		c.config.Warn("the workspace's copy lacks what commands could not read, and what is on another file system: " + changes.Some(c.unread))
	}
	return err
}

var errUnreadable = fmt.Errorf("it cannot be read: %w", fs.ErrPermission)

func (c *copier) copy(ctx context.Context, name string) (isDir bool, err error) {
	seen := time.Now()
	f, err := c.tree.Look(name)
	if err == nil && f.Info != nil {
		defer f.Close()
		if f.Info.IsDir() {
			_, err = c.tree.Dir(name) // which needs the right to search it
		}
	}
	switch {
	case errors.Is(err, fs.ErrPermission), f.Info != nil && name != "." && !c.shows(f.Info):
		return false, errUnreadable
	case nofollow.Gone(err), err == nil && f.Info == nil:
		return false, nil
	case err != nil:
		return false, err
	}
	e, err := c.to.Copy(ctx, path.Join(c.Name, name), f)
	if err != nil || !e.Exists() || c.base == nil {
		return e.IsDir(), err
	}
	c.base.Set(name, baseline.Record{State: e.State, Stamp: snapshot.Settled(baseline.StampOf(f.Info), seen), Whole: e.IsDir()})
	if f.Open != nil && path.Base(name) == "index" && e.Size <= baseline.MaxContent {
		// Sync needs git's index as it was, to tell a refreshed one from a changed one.
		content, _ := io.ReadAll(io.NewSectionReader(f.Open, 0, e.Size)) // Contents checks the hash
		c.base.Keep(name, e.Hash, content)
	}
	return e.IsDir(), nil
}

func (c *copier) standIn(ctx context.Context, name string, made snapshot.Made) error {
	e, err := c.to.Make(ctx, path.Join(c.Name, name), made)
	if err == nil && c.base != nil {
		c.base.Set(name, standInRecord(e))
	}
	return err
}

func standInRecord(e snapshot.Entry) baseline.Record {
	return baseline.Record{State: e.State, Stamp: standIn, Whole: e.IsDir()}
}
