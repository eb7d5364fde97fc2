package changes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Copy is a private copy of Source.Lower, whose baseline has a record of every path.
type Copy struct {
	// Paths lists where the copy may differ from its baseline, in any order.
	Paths []string
	// Look opens what the copy has at a path.
	Look func(name string) (nofollow.File, error)
	// Original returns the content that a file was copied with, or an error if it is not kept.
	Original func(context.Context, baseline.State) (io.Reader, error)
}

// Compare returns the changes in a copy. It reads the host's directory only at their paths.
func Compare(ctx context.Context, src Source) (*Set, error) {
	s := &Set{content: &spool{base: src.Temp}, merged: new(mergedPaths), source: src, lastWrite: time.Unix(0, 0)}
	err := s.compareCopy(ctx)
	if err == nil && src.Git != nil {
		s.git, err = Compare(ctx, *src.Git)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	s.source.Copy, s.source.Git = nil, nil // the Set outlives the copy
	return s, nil
}

// copyComparer starts with an unread entry for each path, and reads those that matter.
type copyComparer struct {
	gitRules
	copy  *Copy
	sizes map[string]int64 // of the copy's files
}

func (s *Set) compareCopy(ctx context.Context) error {
	host, done, err := s.openHost(s.source.Lower)
	if err != nil {
		return err
	}
	defer done()
	if s.target, err = host.id(); err != nil {
		return err
	}
	c := copyComparer{gitRules{s, host}, s.source.Copy, map[string]int64{}}
	c.findGitDir()
	if err := c.addEntries(); err != nil {
		return err
	}
	if s.source.SkipIgnored {
		err = c.readUnignored(ctx)
	} else {
		err = c.read(ctx, func(*entry) bool { return true })
	}
	if err != nil {
		return err
	}
	s.entries = slices.DeleteFunc(s.entries, func(e entry) bool { return !e.unread && e.old.identity == e.new.identity })
	s.dropVacant()
	if err := c.markIgnored(ctx); err != nil {
		return err
	}
	if err := s.holdBases(ctx); err != nil {
		return err
	}
	return c.holdOriginals(ctx)
}

// addEntries also adds the directories above the paths, which the host may have removed.
func (c *copyComparer) addEntries() error {
	added, names := map[string]bool{}, 0
	for _, name := range c.copy.Paths {
		for ; name != "." && !added[name]; name = path.Dir(name) {
			added[name], names = true, names+len(name)
			c.entries = append(c.entries, entry{path: name, unread: true})
		}
		if !c.source.SkipIgnored && (len(added) > MaxEntries || names > maxNames) {
			return errTooMany
		}
	}
	slices.SortFunc(c.entries, func(a, b entry) int { return comparePaths(a.path, b.path) })
	return nil
}

// readUnignored reads the rules first, and then what they do not ignore.
func (c *copyComparer) readUnignored(ctx context.Context) error {
	err := c.read(ctx, func(e *entry) bool { return c.inGit(e.path) || path.Base(e.path) == ".gitignore" })
	if err != nil {
		return err
	}
	// markIgnored passes over unread entries, and needs only the types of the others.
	var outlined []*entry
	for i := range c.entries {
		if e := &c.entries[i]; e.unread {
			if err := c.outline(ctx, e); err != nil {
				return fmt.Errorf("%.300q: %w", e.path, err)
			}
			e.unread, outlined = false, append(outlined, e)
		}
	}
	if err := c.markIgnored(ctx); err != nil {
		return err
	}
	for _, e := range outlined {
		e.unread = true
	}
	// A directory costs nothing to read, and a file in it may be wanted.
	if err := c.read(ctx, func(e *entry) bool { return !e.ignored || e.new.isDir() }); err != nil {
		return err
	}
	sizes := map[int64]bool{}
	for content := range c.vanished() {
		sizes[content.size] = true
	}
	return c.read(ctx, func(e *entry) bool { return e.new.exists() && sizes[c.sizes[e.path]] })
}

// outline gives an entry the types of its two versions.
func (c *copyComparer) outline(ctx context.Context, e *entry) error {
	base, _ := c.source.Ledger.lookup(e.path)
	e.old.mode = base.Mode
	f, err := c.copy.Look(e.path)
	if err != nil || f.Info == nil {
		return err
	}
	f.Close()
	e.new.mode, c.sizes[e.path] = baseline.ModeOf(f.Info.Mode()), f.Info.Size()
	return ctx.Err()
}

// read reads the unread entries that wanted accepts.
func (c *copyComparer) read(ctx context.Context, wanted func(*entry) bool) error {
	count := 0
	for i := range c.entries {
		e := &c.entries[i]
		if !e.unread || !wanted(e) {
			continue
		}
		if count++; count > MaxEntries {
			return errTooMany
		}
		if err := c.readOne(ctx, e); err != nil {
			return fmt.Errorf("%.300q: %w", e.path, err)
		}
	}
	return nil
}

// readOne leaves both versions equal if the path is no change.
func (c *copyComparer) readOne(ctx context.Context, e *entry) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	mark := c.content.size
	now, err := lookPlain(ctx, func() (nofollow.File, error) { return c.copy.Look(e.path) }, c.content.add)
	if err != nil {
		return err
	}
	if !now.isDir() && !now.isBlob() {
		now = snapshot{} // a FIFO or a socket is not carried over
	}
	old, err := c.lower.look(ctx, e.path, c.holdOld)
	if err != nil {
		return err
	}
	base, _ := c.source.Ledger.lookup(e.path)
	untouched := now.identity.is(base)
	*e = entry{path: e.path, old: old.version, new: now.version, beingWritten: now.beingWritten}
	switch {
	case old.identity == now.identity:
		if !untouched { // both sides have made the same change
			c.source.Ledger.record(e.path, now.version, c.content)
		}
		if path.Base(e.path) == ".gitignore" || pathname.Within(e.path, ".git") {
			return nil // the rules are read from it
		}
		return c.forget(mark)
	case untouched && (!now.isDir() || old.isDir()):
		e.old = e.new // only the host has changed it
		return nil
	}
	e.base.identity = identity{base.Mode, base.Size, base.Hash}
	hostUntouched := !base.Unknown && old.state() == base.State || old.isDir() && base.IsDir() && !now.isDir()
	e.stale = !hostUntouched && (!untouched || old.exists())
	c.noteWrite(e, now)
	return nil
}

// noteWrite records when a command changed an entry. A deletion leaves no time of its own.
func (c *copyComparer) noteWrite(e *entry, now snapshot) {
	info := now.info
	for dir := e.path; info == nil && dir != "."; {
		dir = path.Dir(dir)
		f, _ := c.copy.Look(dir) // a directory above serves as well
		f.Close()
		info = f.Info
	}
	if info == nil || now.isDir() {
		return
	}
	e.written = baseline.StampOf(info).Changed
	if stamp := time.Unix(0, e.written); stamp.After(c.lastWrite) && !c.inGit(e.path) {
		c.lastWrite = stamp
	}
}

// holdOriginals fetches the bases that the baseline's journal lacks.
func (c *copyComparer) holdOriginals(ctx context.Context) error {
	for i := range c.entries {
		e := &c.entries[i]
		if !e.stale || !e.base.isFile() || e.base.held || e.base.size > maxText {
			continue
		}
		r, err := c.copy.Original(ctx, e.base.state())
		if err != nil {
			continue // which costs only a merge
		}
		v, err := c.content.add(ctx, e.base.mode, r, e.base.size)
		if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if v.identity == e.base.identity {
			e.base = v
		}
	}
	return nil
}
