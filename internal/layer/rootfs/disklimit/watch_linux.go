package disklimit

import (
	"context"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/sys/proc"

	"github.com/sandbox/sandbox/internal/sys/state"
)

const (
	// fastestWriter is an assumed top speed, in bytes per nanosecond. The gauges are
	// read again before such a writer could use up the remaining room.
	fastestWriter = 4
	minInterval   = 5 * time.Millisecond
	maxInterval   = 100 * time.Millisecond

	// Counting a tree of up to smallTree entries costs less than starting a command.
	smallTree = 128
	// margin is the least growth for which the commands of a larger tree are paused.
	// Without it, a sandbox with almost no room left would be paused all the time.
	margin = 4 << 20
	// fastestEntry is the least CPU time in which a command can add a name.
	fastestEntry = time.Microsecond

	// The pause after a survey, as a multiple of the survey's duration.
	restWhenCalm    = 19
	restWhenInDoubt = 4
)

// Sandbox is what a Watch needs of the sandbox that it limits.
type Sandbox struct {
	Limit int64
	State string   // a directory on the file system that holds Dirs
	Dirs  []string // on the host
	Meter state.Meter
	// Frozen, if not nil, returns the bytes that the sandbox shows from layers beneath Dirs.
	Frozen func(context.Context) int64
	// Covers reports whether a path, as a command sees it, leads into Dirs.
	Covers func(path string) bool

	proc.Tree
	// Running reports whether a command has started and not yet been waited for.
	Running func() bool
	// Reaped returns the bytes written by the processes that the helper has waited for.
	Reaped func(context.Context) (int64, error)
	// Deny records a denial for the running commands. Kill ends every process.
	Deny, Kill func()
}

// Watch keeps one sandbox within its limit. A nil one does nothing.
type Watch struct {
	sandbox Sandbox
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	started chan struct{}

	// enforcing is held during a count that commands wait for. A survey does not hold
	// it.
	enforcing sync.Mutex

	mu      sync.Mutex
	used    state.Usage // at the last count
	counts  int
	resumed chan struct{} // closed at the end of the last pause
	// ceiling is the size above which commands are killed. It is normally the limit. A
	// sandbox that is already over the limit must still be able to delete files, so its
	// ceiling is its smallest size since then, plus grace.
	ceiling int64
	volume  volume
	filled  gauge
	freed   gauge
	written gauge
	// reserved is the total that Reserve has allowed. The kernel does not count it among
	// a process's written bytes.
	reserved gauge
	// maxEmptyFiles is the most space that ended commands could have used up with empty
	// files, judging by their CPU time.
	maxEmptyFiles gauge

	lingering    bool // processes were alive at the last look
	unsurveyed   bool // something may have been written since the last count
	commandEnded bool // a command has ended since the last count
	stopSurvey   context.CancelFunc
	surveyEnd    time.Time
	surveyTook   time.Duration
}

// Start watches a sandbox until Stop.
func Start(s Sandbox) *Watch {
	w := newWatch(s)
	w.workers.Go(w.poll)
	return w
}

func newWatch(s Sandbox) *Watch {
	w := &Watch{sandbox: s, ceiling: s.Limit, volume: volume{dir: s.State}, started: make(chan struct{}, 1), surveyEnd: time.Now()}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.volume.read()
	if s.Frozen != nil {
		w.used.Bytes = s.Frozen(w.ctx)
	}
	if w.used.Bytes > s.Limit {
		w.ceiling = w.used.Bytes + grace
	}
	return w
}

// Stop ends the watch, and any count that is under way.
func (w *Watch) Stop() {
	if w != nil {
		w.cancel()
		w.workers.Wait()
	}
}

// CommandStarts blocks while the sandbox is paused, or until ctx ends, and switches the
// watch from its idle polling interval to the active one.
func (w *Watch) CommandStarts(ctx context.Context) {
	if w == nil {
		return
	}
	w.mu.Lock()
	resumed := w.resumed
	w.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-ctx.Done():
		}
	}
	select {
	case w.started <- struct{}{}:
	default:
	}
}

// CommandEnded checks the limit when a command ends, so that one which passed the limit
// between two polls still gets its denial. cpu is the CPU time that it used.
func (w *Watch) CommandEnded(cpu time.Duration) {
	if w == nil {
		return
	}
	w.mu.Lock()
	w.lingering, w.unsurveyed, w.commandEnded = true, true, true
	w.maxEmptyFiles.total += int64(cpu/fastestEntry) * state.EntryCost
	small := w.small()
	w.mu.Unlock()
	if !small {
		w.readWritten()
	}
	w.enforceIf(func() bool {
		room := w.room()
		// Empty files do not show in the written bytes, and on a busy disk the filled
		// gauge is not trusted alone. The command's CPU time bounds how many there can
		// be.
		couldFill := w.used.Bytes <= w.sandbox.Limit && w.written.growth()+w.maxEmptyFiles.growth() > room
		return w.small() || w.mayHaveShrunk() || suspect(&w.filled, &w.written, room) || couldFill && w.filled.growth() > room
	})
}

// The next four methods need w.mu to be held.

func (w *Watch) small() bool { return w.used.Entries <= smallTree }

func (w *Watch) room() int64 { return w.ceiling - w.used.Bytes }

func (w *Watch) readVolume() {
	filled, freed := w.volume.read()
	w.filled.total += filled
	w.freed.total += freed
}

// mayHaveShrunk reports whether a sandbox that was over its limit seems to have
// deleted files. Unless it is counted, the next command can fill it up again.
func (w *Watch) mayHaveShrunk() bool {
	return w.used.Bytes > w.sandbox.Limit && w.freed.growth() > grace && !w.freed.misled
}

// readWritten updates the gauge of written bytes. Its cost grows with the number of
// processes.
func (w *Watch) readWritten() {
	ctx, cancel := context.WithTimeout(w.ctx, maxInterval)
	defer cancel()
	// Live processes are read before reaped ones, so a process that exits in between is
	// added twice instead of being missed.
	processes, listErr := w.sandbox.Processes(nil)
	var total int64
	for _, p := range processes {
		total += p.Written()
	}
	reaped, err := w.sandbox.Reaped(ctx)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.lingering = len(processes) > 0 || listErr != nil
	if err == nil && listErr == nil {
		w.written.total = total + reaped + w.reserved.total
		w.written.counted = min(w.written.counted, w.written.total)
	}
}

func (w *Watch) poll() {
	var writtenAt time.Time
	timer := time.NewTimer(maxInterval)
	defer timer.Stop()
	for active := false; ; {
		started := w.started
		if active {
			started = nil // a stream of short commands must not hold the timer back
		}
		select {
		case <-w.ctx.Done():
			return
		case <-w.sandbox.Gone:
			return
		case <-started:
			active = true
			timer.Reset(w.interval())
			continue
		case <-timer.C:
		}

		running := w.sandbox.Running()
		w.mu.Lock()
		w.readVolume()
		active = running || w.lingering
		w.unsurveyed = w.unsurveyed || active
		needsWritten := !w.small() && (time.Since(writtenAt) >= maxInterval || w.filled.growth() > max(w.room(), margin))
		w.mu.Unlock()

		next := maxInterval
		if active {
			if needsWritten {
				w.readWritten()
				writtenAt = time.Now()
			}
			w.enforceIf(w.mayBeOver)
			next = w.interval()
		}
		w.surveyIfDue()
		timer.Reset(next)
	}
}

// mayBeOver reports whether the gauges call for a count while commands run. The caller
// holds w.mu.
func (w *Watch) mayBeOver() bool {
	if w.small() {
		return w.filled.growth() > w.room()
	}
	return suspect(&w.filled, &w.written, max(w.room(), margin))
}

func (w *Watch) interval() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	left := w.room() - w.filled.growth()
	if w.filled.misled && !w.small() {
		left = max(left, w.room()-w.written.growth())
	}
	return min(max(time.Duration(left/fastestWriter), minInterval), maxInterval)
}

// surveyIfDue starts a survey, unless one is under way or too recent, or nothing can have changed.
func (w *Watch) surveyIfDue() {
	w.mu.Lock()
	defer w.mu.Unlock()
	inDoubt := max(w.filled.growth(), w.written.growth()) > w.room()
	rest := restWhenCalm * w.surveyTook
	if inDoubt {
		rest = restWhenInDoubt * w.surveyTook
	}
	if w.stopSurvey != nil || !inDoubt && !w.unsurveyed || time.Since(w.surveyEnd) < max(rest, maxInterval) {
		return
	}
	ctx, cancel := context.WithCancel(w.ctx)
	w.stopSurvey = cancel
	w.workers.Go(func() {
		defer cancel()
		start := time.Now()
		w.survey(ctx)

		w.mu.Lock()
		defer w.mu.Unlock()
		w.stopSurvey, w.surveyEnd, w.surveyTook = nil, time.Now(), time.Since(start)
	})
}
