package native

import (
	"context"
	"errors"
	"sync"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/network"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/rename"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/layer/seccomp/setid"
	"github.com/sandbox/sandbox/internal/layer/seccomp/sockets"
	"github.com/sandbox/sandbox/internal/layer/seccomp/terminals"
	"github.com/sandbox/sandbox/internal/spec"
)

// session is one sandbox. It implements backend.Session, but has checkpoints only as part of
// a series.
type session struct {
	backend.NoHistory
	e        *Engine
	helper   *client.Helper
	marks    marks
	queued   []*client.Request // the stages of the set-up
	adopted  bool              // see adoptReturned
	sight    *rootfs.Sight     // nil until the host's paths have been looked at
	once     bool              // as in backend.Request
	inSeries bool              // its work outlives it

	// This sandbox's share of the layers.
	files   *rootfs.Files
	cgroup  cgroup.Sandbox
	link    *egress.Link
	plug    *network.Plug
	sockets *sockets.Broker // nil with namespaces

	cgroupNamespace cgroupNamespace
	masks           *maskWatch // nil if there is none to watch

	// assistRenames sets these.
	filter  *seccomp.Filter
	renames *rename.Assistant

	setID *setid.Assistant // nil unless assistSetID has found a use

	terminals terminals.Set // those that commands may open, under WithHostScratch

	cpuWatches sync.Map // the set of each *cpuWatch that has no cgroup to read

	givenEnv []string // the part of env that the image and the policy set

	env     []string
	workdir string
	running backend.Running
	held    backend.OpenFiles
	watch   backend.Watch // set before the first command, under mu

	mu       sync.Mutex
	closed   bool
	drained  bool   // the last command has ended, and every other process with it
	commands uint64 // how many have been started
	ids      []int  // their Command.IDs, if anyone watches
	// users counts the calls that need the cgroup or the state directory to stay.
	users sync.WaitGroup
}

func (s *session) Workdir() string { return s.workdir }

// Alive implements backend.Spare.
func (s *session) Alive() bool { return s.helper.Err() == nil }

// use keeps Close from freeing the sandbox's resources, until s.users.Done.
func (s *session) use() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return spec.ErrClosed
	}
	s.users.Add(1)
	return nil
}

// record brings the baseline up to date with what commands have written. A failure, as on a
// full disk, must not fail a command. Checkpoint and Sync try again, and report it.
func (s *session) record() { _ = s.files.Record(context.Background()) }

func (s *session) Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error) {
	if err := s.use(); err != nil {
		return nil, err
	}
	defer s.users.Done()
	return s.files.Changes(ctx, skipIgnored)
}

func (s *session) Save(ctx context.Context, to image.Destination) (image.Image, error) {
	if err := s.use(); err != nil {
		return image.Image{}, err
	}
	defer s.users.Done()
	return s.files.Save(ctx, to)
}

func (s *session) Keep(ctx context.Context) (dir string, release func(), err error) {
	if err := s.use(); err != nil {
		return "", nil, err
	}
	defer s.users.Done()
	return s.files.Keep(ctx)
}

func (s *session) Close() error {
	s.mu.Lock()
	already, drained := s.closed, s.drained
	s.closed = true
	s.mu.Unlock()
	if already {
		return nil
	}
	s.held.End(spec.ErrClosed)
	if s.once {
		s.e.pool.Refill()
	}
	if drained {
		// Only the helper is left, so the caller need not wait.
		s.e.cleanups.Go(s.clean)
		return nil
	}
	return s.clean()
}

func (s *session) clean() error {
	s.renames.Stop()
	s.files.Stop()
	s.helper.Close()
	s.sockets.Close()
	s.plug.Close()
	s.files.Disk.Stop()
	s.users.Wait()
	s.terminals.Close()
	_ = s.cgroupNamespace.file.Close() // a nil one only returns an error
	s.masks.close()
	// If set-up was cut short, nobody has taken the descriptors that it returned.
	s.adoptReturned()
	s.files.Stop()
	err := errors.Join(s.landLastCommits(), s.link.Close(), s.cgroup.Remove(), s.files.DropSnapshots())
	if s.inSeries {
		return err
	}
	return errors.Join(err, s.files.Close())
}
