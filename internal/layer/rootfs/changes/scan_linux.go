package changes

import (
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// AwaitFileClock waits until any further change to a file gets a timestamp later than
// since. The kernel takes timestamps from CLOCK_REALTIME_COARSE, which lags the real
// time by up to one tick.
func AwaitFileClock(since time.Time) {
	for deadline := time.Now().Add(50 * time.Millisecond); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
		var now unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil || now.Nano() > since.UnixNano() {
			return
		}
	}
}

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
	c.findGitDir()
	err = fill(c)
	if err == nil {
		err = c.markIgnored(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c.Set, nil
}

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

// compare adds an entry if now differs from the lower layer, and returns what the lower
// layer has. mark is the spool's size before now's content was added, so that unchanged
// content can be dropped again.
func (c *collector) compare(ctx context.Context, name string, now version, mark int64) (snapshot, error) {
	old, err := c.lower.look(ctx, name, c.holdOld)
	if err != nil {
		return old, err
	}
	if old.identity == now.identity {
		if mark == c.content.size {
			return old, nil
		}
		return old, c.content.rewind(mark)
	}
	// A directory's ctime changes whenever its entries do, and those are checked one by
	// one. So it counts only if both versions are directories: they then differ in mode,
	// and the host may be the side that changed it.
	stale := old.exists() && ((!old.isDir() || now.isDir()) && c.late(old.stat.Ctim) || c.movedIn(name))
	c.entries = append(c.entries, entry{path: name, old: old.version, new: now, stale: stale && !c.source.Ledger.has(name, old.version)})
	return old, nil
}

// holdOld is the sink for the lower layer. A patch needs the old content of a text file,
// but only git's id of a larger file. For a sparse file that id is slow to compute, so
// its data is stored instead, in case a patch is asked for.
func (c *collector) holdOld(ctx context.Context, mode uint32, r io.Reader, size int64) (version, error) {
	if f, ok := r.(*os.File); ok && size > maxText {
		var st unix.Stat_t
		if err := unix.Fstat(int(f.Fd()), &st); err != nil {
			return version{}, err
		}
		if !mostlyHoles(size, st.Blocks*512) {
			return measureForGit(ctx, mode, r, size)
		}
	}
	return c.content.add(ctx, mode, r, size)
}

// late reports whether a timestamp is from after the sandbox opened.
func (s *Set) late(stamp unix.Timespec) bool {
	return !s.source.Since.IsZero() && stamp.Nano() > s.source.Since.UnixNano()
}

// movedIn reports whether the host may have renamed a directory above name into place.
// That updates the directory's ctime, but neither its mtime nor the timestamps of the
// files in it. The caller must just have looked up name in the lower layer, so that the
// directories on the way are open.
func (c *collector) movedIn(name string) bool {
	if c.source.Since.IsZero() {
		return false
	}
	dir := path.Dir(name)
	for _, fd := range slices.Backward(c.lower.fds[1:]) {
		var st unix.Stat_t
		if unix.Fstat(fd, &st) == nil && c.late(st.Ctim) && !c.late(st.Mtim) &&
			!c.source.Ledger.has(dir, version{identity: identity{mode: st.Mode}}) {
			return true
		}
		dir = path.Dir(dir)
	}
	return false
}

// Scan returns the changes in an upper layer. It reads the lower layer only at
// their paths.
func Scan(ctx context.Context, src Source) (*Set, error) {
	return collect(ctx, src, func(c *collector) error {
		upper, err := openTree(c.agent, src.Upper, "")
		if err != nil {
			return err
		}
		defer upper.close()
		upper.findWriters, c.lastWrite = true, time.Unix(0, 0)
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
	upper   *tree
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
		scope = s.enter(scope, dir, s.reader(replaced))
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
	stamp := time.Unix(now.stat.Ctim.Unix())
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
		replaced, err = s.opaque(name)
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
	if now.copiedUp && !old.exists() {
		s.orphans = append(s.orphans, first)
	}
	if now.isDir() || old.isDir() {
		err = s.dir(ctx, name, now.isDir(), old.isDir() && (replaced || !now.isDir()), scope)
	}
	return err
}

func (s *scanner) opaque(name string) (bool, error) {
	dir, err := s.upper.dir(name)
	if err == nil {
		dir, err = s.agent.OpenDir(dir, ".")
	}
	if owner.Gone(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer unix.Close(dir)
	return s.agent.Opaque(dir)
}

// markHostDeletions marks as conflicts the files that the sandbox edited and the host
// deleted. Such a file was copied up but has no lower file. A file that the sandbox
// renamed or hard-linked looks the same, so only the clear case counts: the sandbox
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
				e.stale = err == nil && s.late(st.Mtim) && !s.source.Ledger.wrote(dir, st.Mtim.Nano())
				break
			}
		}
	}
}
