package baseline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Sides are the two trees of a Sync. Any of the functions may be nil.
type Sides struct {
	// Host is the workspace's directory, and Session the workspace as commands see it.
	Host, Session *os.Root
	// Now becomes the baseline's Since. Any later change to a file must get a later
	// timestamp, which changes.AwaitFileClock sees to.
	Now time.Time
	// Skip says which paths to leave alone on both sides, with all beneath them.
	Skip func(name string) bool
	// Readable says whether commands may read a host file, or list a host directory.
	Readable func(fs.FileInfo) bool
	// Shared says that commands see the host's own file at a path, as through an overlay.
	Shared func(name string) bool
	// Made is called with each file or directory that Sync has made in dir, and the host's.
	Made func(dir *os.Root, name string, host fs.FileInfo) error
}

// Sync gives the session the host's version of each recorded path that the host has
// changed and the session has not, and of each new entry of a Whole directory. A path that
// both have changed stays as it is. Sync never writes to the host.
//
// If it fails or is killed halfway, the next Sync finishes its work.
func (b *Baseline) Sync(ctx context.Context, sides Sides) error {
	s := &syncer{Baseline: b, Sides: sides}
	host, errHost := lookAt(sides.Host, ".")
	session, errSession := lookAt(sides.Session, ".")
	if err := cmp.Or(errHost, errSession); err != nil {
		return err
	}
	top, known := b.Own(".")
	if !known {
		top.State = host.State
	}
	err := s.directories(ctx, ".", top, host, func() (*file, error) { return session, nil })
	for i := 0; i < len(s.indexes) && err == nil; i++ {
		err = s.mergeIndex(ctx, s.indexes[i])
	}
	if err == nil {
		b.SetSince(sides.Now)
	}
	return cmp.Or(err, b.Flush())
}

type syncer struct {
	*Baseline
	Sides
	indexes []indexConflict
}

// finder looks at the session's file. Most paths need no look, and one through an overlay is slow.
type finder func() (*file, error)

// stamp returns the stamp of a host file, unless the file changed so lately that it could
// change again and keep it.
func (s *syncer) stamp(f *file) Stamp {
	if f.info == nil {
		return Stamp{}
	}
	stamp, latest := StampOf(f.info), s.Now
	if stamp.Changed%int64(time.Second) == 0 { // the file system may count in seconds, or in pairs of them
		latest = latest.Add(-2 * time.Second)
	}
	if stamp.Changed > latest.UnixNano() {
		return Stamp{}
	}
	return stamp
}

// unchanged reports whether the host's file is known to be as it was recorded.
func (r Record) unchanged(host *file) bool {
	if r.Unknown || r.Mode != host.Mode {
		return false
	}
	return !r.Exists() || r.Stamp == StampOf(host.info) && r.Size == host.Size
}

// entries syncs the entries of a directory. host is nil if the host has no directory there.
// all says that it may have gained entries.
func (s *syncer) entries(ctx context.Context, dir string, host *os.Root, find finder, all bool) (complete bool, err error) {
	if strings.Count(dir, "/") >= owner.MaxDepth {
		return false, fmt.Errorf("%.300q: %w", dir, owner.ErrTooDeep)
	}
	records := s.In(dir, func(r Record) bool { return r.Exists() || r.Unknown })
	if all && host != nil {
		names, err := namesAt(host, ".")
		if err != nil {
			return false, err
		}
		for _, name := range names {
			if r, known := s.Lookup(path.Join(dir, name)); known {
				records[name] = r
			}
		}
	}
	var session *os.Root
	entered := false
	defer func() { closeRoot(session) }()
	complete = true
	for _, name := range slices.Sorted(maps.Keys(records)) {
		full := path.Join(dir, name)
		if s.Skip != nil && s.Skip(full) {
			complete = false
			continue
		}
		err := s.one(ctx, full, records[name], host, func() (f *file, err error) {
			if !entered {
				if f, err = find(); err == nil {
					session, err = f.enter()
				}
				if entered = err == nil; !entered {
					return nil, err
				}
			}
			return lookAt(session, name)
		})
		if err != nil && !passes(err) {
			return false, err
		}
		if r, _ := s.Lookup(full); err != nil || !r.Exists() {
			complete = complete && err == nil && !exists(host, name)
		}
	}
	return complete, ctx.Err()
}

// passes reports whether err concerns one path that cannot be synced now. It keeps its
// record, so it is tried again next time, and conflicts if the session changes it.
func passes(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errReplaced)
}

func exists(dir *os.Root, name string) bool {
	f, err := lookAt(dir, name)
	return err != nil || f.Exists()
}

func closeRoot(dir *os.Root) {
	if dir != nil {
		dir.Close()
	}
}

// one syncs a path, and all beneath it.
func (s *syncer) one(ctx context.Context, name string, base Record, hostDir *os.Root, find finder) error {
	host, err := lookAt(hostDir, path.Base(name))
	switch {
	case err != nil || ctx.Err() != nil:
		return cmp.Or(err, ctx.Err())
	case base.IsDir() && host.IsDir():
		return s.directories(ctx, name, base, host, find)
	case base.unchanged(host):
		return nil
	case s.Shared != nil && s.Shared(name):
		return s.shared(ctx, name, host, find)
	case host.Exists() && s.Readable != nil && !s.Readable(host.info):
		return fs.ErrPermission
	}
	if base.IsDir() {
		if base, err = s.takeDeletion(ctx, name, base, host, find); err != nil {
			return err
		}
	}
	own, err := find()
	if err != nil {
		return err
	}
	if own.IsDir() && host.IsDir() { // both sides have made one
		return s.directories(ctx, name, Record{State: host.State, Unknown: own.Mode != host.Mode, Whole: true, Placed: true}, host, find)
	}
	return s.files(ctx, name, base, host, own, find)
}

// shared moves the baseline of a path at which commands see the host's own file.
func (s *syncer) shared(ctx context.Context, name string, host *file, find finder) error {
	r := Record{State: host.State, Stamp: s.stamp(host)}
	if host.IsDir() {
		return s.directories(ctx, name, Record{State: host.State}, host, find)
	}
	s.Set(name, r)
	_, err := s.entries(ctx, name, nil, func() (*file, error) { return &file{}, nil }, false)
	return err
}

// directories syncs a path that is a directory both in the baseline and on the host.
func (s *syncer) directories(ctx context.Context, name string, base Record, host *file, find finder) error {
	if s.Readable != nil && !s.Readable(host.info) {
		return fs.ErrPermission
	}
	gained := base.Stamp != StampOf(host.info)
	if base.Unknown || base.Mode != host.Mode {
		own, err := find()
		if err != nil {
			return err
		}
		if !base.Unknown && own.Mode == base.Mode {
			if err := own.dir.Chmod(own.name, host.info.Mode()); err != nil {
				return err
			}
			own.Mode = host.Mode
		}
		if own.Mode == host.Mode || !own.IsDir() {
			base.Mode, base.Unknown = host.Mode, false
		}
	}
	if gained {
		base.Stamp = Stamp{}
	}
	s.Set(name, base)
	dir, err := host.enter()
	if err != nil {
		return err
	}
	defer dir.Close()
	// The stamp spares the next Sync a listing, so it waits until every entry is in.
	complete, err := s.entries(ctx, name, dir, find, gained)
	if complete && err == nil {
		base.Stamp = s.stamp(host)
		s.Set(name, base)
	}
	return err
}

// takeDeletion handles a directory that the host has removed or replaced. It removes what
// the session has not changed in it, and returns the path's new baseline.
func (s *syncer) takeDeletion(ctx context.Context, name string, base Record, host *file, find finder) (Record, error) {
	if _, err := s.entries(ctx, name, nil, find, false); err != nil {
		return base, err
	}
	own, err := find()
	if err != nil {
		return base, err
	}
	if own.IsDir() && own.Mode != base.Mode {
		return base, nil // both sides have changed it
	}
	removed := false
	if own.IsDir() {
		removed = remove(own) == nil // which fails if the session's own files are in it
	}
	if removed || !own.Exists() || !host.Exists() {
		base = Record{}
		s.Set(name, base)
	}
	return base, nil
}

// files syncs a path that is not a directory on both sides.
func (s *syncer) files(ctx context.Context, name string, base Record, host, own *file, find finder) error {
	theirs, err := host.read(ctx)
	if err != nil {
		return err
	}
	synced := Record{State: host.State, Stamp: s.stamp(host), Placed: true}
	if !base.Unknown && host.State == base.State {
		base.Stamp = synced.Stamp // the host only touched it, or an Apply wrote it
		s.Set(name, base)
		return nil
	}
	var ours []byte
	if own.Size == host.Size || own.Size == base.Size || isGitIndex(s.stored(name)) {
		if ours, err = own.read(ctx); err != nil {
			return err
		}
	}
	if own.State != host.State {
		untouched := !base.Unknown && !base.Unread() && SameButSetID(own.State, base.State) || s.indexUntouched(name, base, ours, theirs)
		special := host.Exists() && !host.IsDir() && !host.IsBlob()
		if !untouched && isGitIndex(s.stored(name)) && ours != nil && theirs != nil && host.Mode&TypeMask == TypeFile {
			s.indexes = append(s.indexes, indexConflict{name, base, host, ours, theirs})
		}
		// A directory that takeDeletion has left holds the session's own files.
		if !untouched || special || own.dir == nil || own.IsDir() {
			return nil
		}
		if err := s.replace(ctx, name, own, host, theirs); err != nil {
			return fmt.Errorf("%.300q: %w", name, err)
		}
	}
	if host.IsDir() {
		return s.fill(ctx, name, host, find)
	}
	synced.State = host.State
	if host.Mode&TypeMask == TypeFile && host.Size <= MaxContent {
		s.Keep(name, host.Hash, theirs)
	}
	s.Set(name, synced)
	return nil
}

// SameButSetID compares two states without their set-id bits, which Apply and Sync drop.
func SameButSetID(a, b State) bool {
	a.Mode, b.Mode = a.Mode&^0o6000, b.Mode&^0o6000
	return a == b
}

// fill gives a directory that replace has made its entries.
func (s *syncer) fill(ctx context.Context, name string, host *file, find finder) error {
	return s.directories(ctx, name, Record{State: host.State, Whole: true, Placed: true}, host, find)
}
