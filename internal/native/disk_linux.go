package native

import (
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
	more := strconv.FormatInt(2*limit>>20, 10)
	w.s.deny(backend.Denial{
		Kind: backend.DeniedLimit, Name: "disk", Detail: fmt.Sprintf("%d MiB", limit>>20),
		Option: "sandbox.WithDiskLimit(" + more + " << 20)", Flag: []string{"--disk", more + "M"},
	})
	_ = w.s.helper.SignalAll(context.Background(), syscall.SIGKILL)
}

func (w *diskWatch) stop() {
	if w != nil {
		w.cancel()
		<-w.done
	}
}
