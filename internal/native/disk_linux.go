package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/state"
)

const diskInterval = 100 * time.Millisecond

// diskWatch keeps the disk limit by measuring, since only root could set a quota.
// A nil one does nothing.
type diskWatch struct {
	s      *session
	dirs   []string
	cancel context.CancelFunc
	done   chan struct{}

	mu   sync.Mutex
	last int64
}

func (s *session) watchDisk() {
	if s.e.Spec.DiskLimit == 0 || s.state == "" || s.e.Spec.Disabled {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	w := &diskWatch{s: s, dirs: []string{s.state}, cancel: cancel, done: make(chan struct{})}
	if s.tree != nil {
		w.dirs = slices.Collect(maps.Values(s.tree.Uppers))
	}
	s.disk = w
	go func() {
		defer close(w.done)
		for pause := diskInterval; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			start := time.Now()
			w.check()
			pause = max(diskInterval, 4*time.Since(start)) // a big tree must not take a whole core
		}
	}()
}

// check kills every process if the sandbox has grown past its limit. One that
// stays over it without growing may go on, so that it can delete files.
func (w *diskWatch) check() {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	limit := w.s.e.Spec.DiskLimit
	var used int64
	for _, dir := range w.dirs {
		if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
			continue // the helper has yet to make it
		}
		n, err := state.Usage(dir, w.s.e.user.ids)
		if err != nil && w.s.helper.Err() == nil {
			n = max(limit, w.last) + 1 // what cannot be measured counts as too much
		}
		used += n
	}
	grew := used > w.last
	if w.last = used; used <= limit || !grew {
		return
	}
	w.s.deny(diskDenial(limit))
	_ = w.s.helper.SignalAll(context.Background(), syscall.SIGKILL)
}

func diskDenial(limit int64) backend.Denial {
	more := strconv.FormatInt(2*limit>>20, 10)
	return backend.Denial{
		Kind: backend.DeniedLimit, Name: "disk", Detail: fmt.Sprintf("%d MiB", limit>>20),
		Option: "sandbox.WithDiskLimit(" + more + " << 20)", Flag: []string{"--disk", more + "M"},
	}
}

// checkScratch tells a failed command that the folders in memory are at the
// limit that the caller set. The kernel keeps that one, and counts no refusals.
func (p *process) checkScratch() {
	spec := &p.s.e.Spec
	limit := cmp.Or(spec.Namespaces.TempSize, spec.DiskLimit)
	if limit == 0 || p.s.tree == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	shm, _, err := p.s.open(ctx, "stat", "/dev/shm", unix.O_PATH, 0)
	if err != nil {
		return
	}
	defer shm.Close()
	var scratch unix.Statfs_t
	if unix.Fstatfs(int(shm.Fd()), &scratch) != nil || scratch.Bavail > 0 {
		return
	}
	d := diskDenial(limit)
	if spec.Namespaces.TempSize != 0 {
		d.Option, d.Flag = fmt.Sprintf("sandbox.WithNamespaces(namespaces.TempSize(%d << 20))", 2*limit>>20), nil
	}
	p.denials.Add(d)
}

func (w *diskWatch) stop() {
	if w != nil {
		w.cancel()
		<-w.done
	}
}
