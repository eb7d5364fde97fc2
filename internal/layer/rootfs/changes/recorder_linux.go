package changes

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
)

// Recorder keeps a session's baseline up to date with what its commands write.
//
// An overlay does not keep the host's version of a file that it copies up, and a person may
// overwrite that version at any time. So the recorder watches the upper layer, and records
// the host's version as soon as a path appears there. It looks only at directories that
// the host has too, so a new tree costs it one record. A nil Recorder does nothing.
type Recorder struct {
	records *baseline.Baseline
	watch   *watch
	cancel  context.CancelFunc
	done    chan struct{}

	mu      sync.Mutex // held during a pass
	source  Source
	shields *baseline.Baseline
	covered map[string]bool // the directories that hide has been through
}

// NewRecorder starts to record src.Upper in the baseline of src.Ledger, until Close.
func NewRecorder(src Source) (*Recorder, error) {
	r := &Recorder{watch: newWatch(), done: make(chan struct{}), covered: map[string]bool{}}
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(context.Background())
	if err := r.Update(src); err != nil {
		r.cancel()
		r.watch.close()
		return nil, err
	}
	// An Apply or a Sync can make a directory that commands created one that the host has too.
	r.records = src.Ledger.baseline()
	r.records.OnDir(r.watch.makeDue)
	go r.follow(ctx)
	return r, nil
}

// RecordOnce records a layer that nothing writes to.
func RecordOnce(ctx context.Context, src Source) error {
	r, err := NewRecorder(src)
	if err != nil {
		return err
	}
	defer r.Close()
	return r.Record(ctx)
}

// Update tells the recorder of other shields or hidden paths.
func (r *Recorder) Update(src Source) error {
	if r == nil {
		return nil
	}
	// The oldest shield lies on top, so its records are read last.
	journals := slices.Clone(src.Shields)
	slices.Reverse(journals)
	shields, err := baseline.Load(journals)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.source, r.shields = src, shields
	return nil
}

// follow records while commands run. It rests between passes, so that a command which
// makes many files does not have its directory listed again for each.
func (r *Recorder) follow(ctx context.Context) {
	const rest = 4 // times the length of a pass
	defer close(r.done)
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.watch.changed:
		}
		start := time.Now()
		_ = r.then(ctx, true, func() error { return nil }) // the directories stay due, so the next call reports a failure that lasts
		select {
		case <-ctx.Done():
		case <-time.After(rest * time.Since(start)):
		}
	}
}

// Record returns once all that commands have written so far is recorded.
func (r *Recorder) Record(ctx context.Context) error {
	return r.Then(ctx, func() error { return nil })
}

// Then is like Record, and then calls do before any further pass.
func (r *Recorder) Then(ctx context.Context, do func() error) error {
	if r == nil {
		return do()
	}
	return r.then(ctx, false, do)
}

func (r *Recorder) then(ctx context.Context, early bool, do func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if dirs := r.watch.due(); len(dirs) > 0 {
		if err := r.pass(ctx, dirs, early); err != nil {
			r.watch.retry(dirs)
			return fmt.Errorf("record the host's version of the written files: %w", err)
		}
	}
	return do()
}

// Close stops the recording.
func (r *Recorder) Close() {
	if r != nil {
		r.cancel()
		<-r.done
		r.records.OnDir(nil)
		r.watch.close()
	}
}
