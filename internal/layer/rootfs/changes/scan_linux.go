package changes

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// collector builds a Set by comparing new versions with the lower layer.
type collector struct {
	*Set
	agent *owner.Agent
	lower *tree
	seen  int
	names int
}

// collect returns the Set that fill adds to.
func collect(ctx context.Context, src Source, fill func(*collector) error) (*Set, error) {
	src.Hidden = slices.Clone(src.Hidden)
	c := &collector{Set: &Set{content: &spool{base: src.Temp}, merged: new(mergedPaths), source: src}, agent: owner.New(src.Map)}
	defer c.agent.Close()
	var err error
	c.lower, err = openTree(c.agent, src.Lower, src.LowerIn)
	if err != nil {
		return nil, err
	}
	defer c.lower.close()
	if now, err := os.Stat(src.Lower); err == nil && src.Opened != nil && !os.SameFile(now, src.Opened) {
		return nil, fmt.Errorf("%s is no longer the directory that the sandbox saw", src.Lower)
	}
	if src.Target != "" {
		var st unix.Stat_t
		if unix.Stat(src.Target, &st) == nil {
			c.target = fileID{uint64(st.Dev), st.Ino} //nolint:unconvert // narrower on some machines
		}
	}
	c.rules().findGitDir()
	err = fill(c)
	if err == nil {
		c.dropVacant()
		err = cmp.Or(c.rules().markIgnored(ctx), c.holdBases(ctx))
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c.Set, nil
}

func (c *collector) rules() gitRules { return gitRules{c.Set, c.lower} }

// admit counts a path against the limits.
func (c *collector) admit(ctx context.Context, name string) error {
	c.seen, c.names = c.seen+1, c.names+len(name)
	switch {
	case c.seen > MaxEntries || c.names > maxNames:
		return errTooMany
	case len(name) > maxPath:
		return unix.ENAMETOOLONG
	case strings.Count(name, "/") >= owner.MaxDepth:
		return owner.ErrTooDeep
	}
	return ctx.Err()
}

// Scan returns the changes in an upper layer. It reads the lower layer only at
// their paths.
func Scan(ctx context.Context, src Source) (*Set, error) {
	return collect(ctx, src, func(c *collector) error {
		upper, err := openWritten(c.agent, &src)
		if err != nil {
			return err
		}
		defer upper.close()
		c.lastWrite = time.Unix(0, 0)
		s := scanner{collector: c, upper: upper}
		if err := s.pass(ctx); err != nil {
			return err
		}
		moved := false
		if s.index != nil {
			moved = s.findMoved()
		}
		if moved {
			if err := s.pass(ctx); err != nil {
				return err
			}
		}
		s.markHostDeletions()
		if src.Git != nil {
			c.git, err = Scan(ctx, *src.Git)
		}
		return err
	})
}

type scanner struct {
	*collector
	upper   *written
	orphans []int     // entries that were copied up from a file that is not there now
	index   *gitIndex // read at the first ignored path
}

// pass compares the whole upper layer, discarding the results of any earlier pass.
func (s *scanner) pass(ctx context.Context) error {
	s.entries, s.orphans, s.seen, s.names = nil, nil, 0, 0
	if err := s.content.rewind(0); err != nil {
		return err
	}
	return s.dir(ctx, ".", true, false, ignoreScope{})
}

// dir compares a directory's entries. If replaced is set, the upper layer hides the
// lower directory, so every lower entry that it lacks was deleted.
func (s *scanner) dir(ctx context.Context, dir string, inUpper, replaced bool, scope ignoreScope) error {
	var names, below []string
	var err error
	if inUpper {
		names, err = s.upper.list(dir)
	}
	if replaced && err == nil {
		below, err = s.lower.list(dir)
	}
	if err != nil {
		return fmt.Errorf("%.300q: %w", dir, err)
	}
	if s.source.SkipIgnored {
		scope = s.rules().enter(scope, dir, s.reader(replaced))
	}
	// A file that an earlier Apply wrote came from the upper layer. If it is no longer
	// there, a command deleted it. There may be no whiteout, because the overlay never
	// saw the file in the lower layer.
	applied := s.source.Ledger.placedIn(dir)
	names = slices.Concat(names, below, applied)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		_, wasApplied := slices.BinarySearch(applied, name)
		name = path.Join(dir, name)
		if s.source.SkipIgnored {
			skipped := s.skipIfIgnored(name, scope)
			if skipped {
				continue
			}
		}
		if err := s.one(ctx, name, inUpper, replaced, wasApplied, scope); err != nil {
			return err
		}
	}
	return nil
}

// one compares a single path, and everything beneath it.
func (s *scanner) one(ctx context.Context, name string, inUpper, replaced, applied bool, scope ignoreScope) error {
	mark, first := s.content.size, len(s.entries)
	var now, old snapshot
	err := s.admit(ctx, name)
	if inUpper && err == nil {
		now, err = s.upper.look(ctx, name, s.content.add)
	}
	stamp := time.Unix(0, now.written)
	switch {
	case err != nil:
	case !now.exists() && !replaced && !applied:
		return nil
	case !now.isDir() && !now.isBlob():
		if below, err := s.lower.stat(name); err == nil && below.Mode&typeMask == now.mode&typeMask {
			return nil // a copy of the host's FIFO or socket
		}
		now = snapshot{} // a whiteout; or a FIFO or socket, which is not carried over
	case now.isDir() && !replaced:
		replaced, err = s.upper.opaque(name)
	}
	if err == nil {
		old, err = s.compare(ctx, name, now.version, mark)
	}
	if err != nil {
		return fmt.Errorf("%.300q: %w", name, err)
	}
	// A directory's ctime also changes with ignored files, so it counts only for a
	// replaced directory, where it is the only trace of a deletion.
	if (!now.isDir() || replaced && old.isDir()) && stamp.After(s.lastWrite) && !s.inGit(name) {
		s.lastWrite = stamp
	}
	if len(s.entries) > first {
		s.entries[first].beingWritten, s.entries[first].written = now.beingWritten, stamp.UnixNano()
	}
	if _, recorded := s.source.Ledger.lookup(name); now.copiedUp && !old.exists() && len(s.entries) > first && !recorded {
		s.orphans = append(s.orphans, first)
	}
	if now.isDir() || old.isDir() {
		err = s.dir(ctx, name, now.isDir(), old.isDir() && (replaced || !now.isDir()), scope)
	}
	return err
}

// markHostDeletions marks as conflicts the files without a baseline that the sandbox edited
// and the host deleted. Such a file was copied up but has no lower file. A file that the
// sandbox renamed or hard-linked looks the same, so only the clear case counts: the sandbox
// deleted nothing, and the host's directory has changed.
func (s *scanner) markHostDeletions() {
	if len(s.orphans) == 0 || slices.ContainsFunc(s.entries, func(e entry) bool { return !e.new.exists() }) {
		return
	}
	for _, i := range s.orphans {
		e := &s.entries[i]
		if st, err := s.upper.stat(e.path); err != nil || st.Nlink > 1 {
			continue
		}
		for dir := path.Dir(e.path); ; dir = path.Dir(dir) {
			st, err := s.lower.stat(dir)
			if err == nil || dir == "." {
				e.stale = e.stale || err == nil && s.late(st.Mtim) && !s.source.Ledger.wrote(dir, st.Mtim.Nano())
				break
			}
		}
	}
}
