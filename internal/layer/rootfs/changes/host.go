package changes

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"time"
)

// hostTree reads the paths beneath a host directory, without following symlinks.
type hostTree interface {
	// look reads what is at a path, which may be nothing.
	look(ctx context.Context, name string, into sink) (snapshot, error)
	// list returns the names in a directory, and none if it is not there.
	list(name string) ([]string, error)
	// readFile returns a regular file of at most limit bytes, or nil.
	readFile(name string, limit int64) []byte
	has(name string) bool
	isDir(name string) bool
	isMount(name string) bool
	id() (fileID, error)
}

// destination is a hostTree that an Apply writes to.
type destination interface {
	hostTree
	// create writes a small file that must not exist, and remove removes one if it can.
	create(name, content string) error
	remove(name string)
}

// openHost opens a directory for reading, in the way that the Set's Apply would.
func (s *Set) openHost(dir string) (host hostTree, done func(), err error) {
	if !s.source.Portable {
		return openNative(dir, s.source.Map)
	}
	t, err := openPlain(dir)
	if err != nil {
		return nil, nil, err
	}
	return t, t.Close, nil
}

// lockPatience bounds the wait for a lock, which any process can take and keep.
const lockPatience = time.Minute

var errLockHeld = errors.New("another process has held it for a minute")

// sink consumes a file's content and returns its version. See spool.add and measure.
type sink func(ctx context.Context, mode uint32, r io.Reader, size int64) (version, error)

// snapshot is a file's version and status at the time it was read.
type snapshot struct {
	written int64 // as in entry, for a path of a written layer
	version
	stat         status      // taken after the content was read
	info         fs.FileInfo // set instead by a plainTree
	copiedUp     bool
	beingWritten bool
}

// Applied hears that an Apply of list to dir, which began at start, has ended with err.
type Applied func(ctx context.Context, start time.Time, dir string, list []Change, err error)

// OnApply sets whom to tell of each Apply. Call it before the Set is shared.
func (s *Set) OnApply(tell Applied) { s.applied = tell }

// Apply makes the chosen changes in the host directory, or makes none.
func (s *Set) Apply(ctx context.Context, o Options) error {
	err := s.applyTo(ctx, o)
	if s.landed != nil && o.Into == nil && (err == nil || errors.Is(err, ErrUnfinished)) {
		s.landed()
	}
	return err
}

// OnLanded has notify called after each Apply that may have written to the workspace.
func (s *Set) OnLanded(notify func()) { s.landed = notify }

func (s *Set) applyTo(ctx context.Context, o Options) (err error) {
	if err := o.validate(); err != nil {
		return err
	}
	dir := s.source.Target
	if o.Into != nil {
		dir = *o.Into
	} else if dir == "" {
		return errors.New("the workspace came from the image and has no host directory; name one with rootfs.Into")
	}
	if s.applied != nil {
		start, list := time.Now(), s.List(o)
		defer func() { s.applied(ctx, start, dir, list, err) }()
	}
	if s.source.Portable {
		return s.applyPlain(ctx, dir, o)
	}
	return s.applyNative(ctx, dir, o)
}
