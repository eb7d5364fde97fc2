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

// AwaitFileClock waits until every later change to a file will be stamped after since.
// The kernel stamps files by a clock that lags up to a tick.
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
	c := &collector{Set: &Set{content: &spool{base: src.Temp}, source: src}, agent: owner.New(src.Map)}
	defer c.agent.Close()
	var err error
	if c.lower, err = openTree(c.agent, src.Lower, src.LowerIn); err != nil {
		return nil, err
	}
	defer c.lower.close()
	if now, err := os.Stat(src.Lower); err == nil && src.Opened != nil && !os.SameFile(now, src.Opened) {
		return nil, fmt.Errorf("%s is no longer the folder that the sandbox saw", src.Lower)
	}
	if src.Target != "" {
		var st unix.Stat_t
		if unix.Stat(src.Target, &st) == nil {
			c.target = fileID{uint64(st.Dev), st.Ino} //nolint:unconvert // narrower on some machines
		}
	}
	c.findGitDir()
	if err = fill(c); err == nil {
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

// compare adds an entry if now, whose content is the spool's since mark,
// differs from the lower layer. It returns what is there.
func (c *collector) compare(ctx context.Context, name string, now version, mark int64) (sighting, error) {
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
	// A folder's stamp moves with its entries, and those are judged one by one.
	// But where two folders differ in mode, the host's may be the one that changed.
	stale := old.exists() && ((!old.isDir() || now.isDir()) && c.late(old.stat.Ctim) || c.movedIn(name))
	c.entries = append(c.entries, entry{path: name, old: old.version, new: now, stale: stale && !c.source.Ledger.has(name, old.version)})
	return old, nil
}

// holdOld is the sink for the lower layer. A patch needs the old content of a text
// file, and of a larger one only git's id. That id is slow to work out for a
// sparse file, whose data is held instead until a patch asks.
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

func (s *Set) late(stamp unix.Timespec) bool {
	return !s.source.Since.IsZero() && stamp.Nano() > s.source.Since.UnixNano()
}

// movedIn reports whether the host may have renamed a folder above name into
// place, which leaves the stamps of its files as they were. The caller has just
// looked at name in the lower layer.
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
		if s.index != nil && s.findMoved() {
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

// pass compares the whole upper layer, in place of any earlier pass.
func (s *scanner) pass(ctx context.Context) error {
	s.entries, s.orphans, s.seen, s.names = nil, nil, 0, 0
	if err := s.content.rewind(0); err != nil {
		return err
	}
	return s.dir(ctx, ".", true, false, ignoreScope{})
}

// dir compares a folder's entries. Where the upper layer replaces the folder,
// all that it lacks was deleted.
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
	// What was applied came from the upper layer. If it is gone from there it was
	// deleted, perhaps without a whiteout: the overlay never saw it below.
	applied := s.source.Ledger.placedIn(dir)
	names = slices.Concat(names, below, applied)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		_, wasApplied := slices.BinarySearch(applied, name)
		name = path.Join(dir, name)
		if s.source.SkipIgnored && s.passOver(name, scope) {
			continue
		}
		if err := s.one(ctx, name, inUpper, replaced, wasApplied, scope); err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) one(ctx context.Context, name string, inUpper, replaced, applied bool, scope ignoreScope) error {
	mark, first := s.content.size, len(s.entries)
	var now, old sighting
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
		now = sighting{} // a whiteout; or a FIFO or socket, which is not carried over
	case now.isDir() && !replaced:
		replaced, err = s.opaque(name)
	}
	if err == nil {
		old, err = s.compare(ctx, name, now.version, mark)
	}
	if err != nil {
		return fmt.Errorf("%.300q: %w", name, err)
	}
	// A directory's stamp also moves with ignored files, so it counts only where it
	// is the one trace of a deletion.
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

// markHostDeletions finds files that the sandbox edited and the host deleted.
// A file that the sandbox renamed or linked looks the same, so only the clear
// case counts: nothing was deleted inside, and the host's folder has changed.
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
