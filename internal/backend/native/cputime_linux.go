package native

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/proc"
)

// The pauses between two readings of a command's CPU time.
const (
	shortestPause = time.Millisecond
	// idlePause is the shortest one for a command that used nothing during the last.
	idlePause = 5 * time.Millisecond
	// longestCountPause bounds how long a process can live unseen by a proc.CPUCount.
	longestCountPause = 20 * time.Millisecond
	longestMeterPause = time.Second
)

// blindPatience is how long readings may fail before the command is killed.
const blindPatience = time.Second

// cpuWatch keeps one command's processes within Limits.CPUTime. Linux has no such limit for a
// tree of processes, so it reads their time, more often as the limit nears. It lasts until the
// last of them has ended. A nil cpuWatch does nothing.
type cpuWatch struct {
	p      *process
	meter  *cgroup.Meter // nil if count has to serve
	reaped atomic.Int64  // the time.Duration that the helper has reported
	exited chan struct{} // closed by finish

	mu    sync.Mutex
	count proc.CPUCount
	used  time.Duration
	err   error // why the watch gave up and killed the command
}

// newCPUWatch is called before the command starts, and has to be followed by run or close.
func (p *process) newCPUWatch() (*cpuWatch, error) {
	if p.Limits.CPUTime == 0 {
		return nil, nil
	}
	s := p.s
	w := &cpuWatch{p: p, meter: p.cgroup.NewMeter(&s.e.Spec), exited: make(chan struct{})}
	if w.meter != nil {
		return w, nil
	}
	w.count = proc.CPUCount{
		Tree: s.files.Processes(s.helper),
		Counts: func(q proc.Process) bool {
			if s.once {
				return true
			}
			limit, marked := q.LockLimit()
			return marked && p.mark.holds(limit)
		},
		Reaped: func() time.Duration { return time.Duration(w.reaped.Load()) },
	}
	if _, err := w.count.Tree.Processes(nil); proc.Ended(err) && s.Alive() {
		return nil, &spec.UnsupportedError{
			Layer: spec.Cgroup, Cause: fmt.Errorf("a limit on CPU time needs a cgroup where /proc does not list a process's children: %w", err),
			Remedy: fmt.Sprintf("set a limit with %s", spec.WithCgroup),
		}
	}
	s.cpuWatches.Store(w, nil)
	s.helper.OnReaped(s.countReaped)
	return w, nil
}

// countReaped charges a process that the helper has waited for to its command.
func (s *session) countReaped(mark uint64, used time.Duration) {
	for key := range s.cpuWatches.Range {
		// The helper's other children, which serve file calls, have no mark.
		if w := key.(*cpuWatch); w.p.mark.holds(mark) || s.once && s.marks.command(mark) != 0 {
			w.reaped.Add(int64(used))
		}
	}
}

func (w *cpuWatch) join(p *plan.Plan) {
	if w != nil {
		w.meter.Join(p)
	}
}

// run starts to watch a command that has started.
func (w *cpuWatch) run() {
	if w != nil {
		w.p.s.users.Go(func() {
			defer w.close()
			w.watch()
		})
	}
}

func (w *cpuWatch) close() {
	if w != nil {
		w.p.s.cpuWatches.Delete(w)
		w.meter.Close()
	}
}

func (w *cpuWatch) watch() {
	exited, lastSeen := w.exited, time.Now()
	var before time.Duration
	for empty := 0; ; {
		began := time.Now()
		r, err := w.read()
		switch {
		case r.Used > w.p.Limits.CPUTime:
			w.kill(r.Processes)
			return
		case err == nil:
			lastSeen = began
		case began.Sub(lastSeen) > blindPatience:
			w.mu.Lock()
			w.err = fmt.Errorf("read the command's CPU time: %w", err)
			w.mu.Unlock()
			w.kill(r.Processes)
			return
		}
		// One reading can miss a process that is changing its parent.
		if empty++; exited != nil || err != nil || len(r.Processes) > 0 {
			empty = 0
		}
		if empty > 0 && (w.meter != nil || w.p.Last) || empty > 2 {
			return
		}
		// However many processes there are, the readings take at most a third of a core.
		pause := max(w.pause(r, r.Used == before), min(2*time.Since(began), longestCountPause))
		before = r.Used
		select {
		case <-time.After(pause):
		case <-exited:
			exited = nil
		case <-w.p.s.helper.Gone():
			if exited != nil {
				<-exited // finish still needs the meter
			}
			return
		}
	}
}

// pause returns how long the command needs at the least to reach its limit, on every core.
func (w *cpuWatch) pause(r proc.CPUReading, idle bool) time.Duration {
	pause := max((w.p.Limits.CPUTime-r.Used)/time.Duration(runtime.NumCPU()), shortestPause)
	if idle {
		pause = max(pause, idlePause)
	}
	switch {
	case w.meter != nil:
		return min(pause, longestMeterPause)
	case r.Churn:
		return shortestPause // short lives, whose time the kernel may be dropping
	}
	return min(pause, longestCountPause)
}

func (w *cpuWatch) read() (r proc.CPUReading, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.meter == nil {
		r, err = w.count.Read()
	} else {
		var live []int
		r.Used, live, err = w.meter.Read()
		for _, pid := range live {
			r.Processes = append(r.Processes, proc.Process(pid))
		}
	}
	w.used = max(w.used, r.Used)
	r.Used = w.used
	return r, err
}

// kill first signals the processes that were just seen. The thorough ways wait for the helper,
// which has to compete with them for a core.
func (w *cpuWatch) kill(seen []proc.Process) {
	w.p.killed.Store(true)
	for _, p := range seen {
		if p > 0 {
			_ = unix.Kill(int(p), unix.SIGKILL)
		}
	}
	w.p.killTree()
	w.meter.Kill()
	<-w.exited
}

// finish adds the verdict to the status of a command whose own process has ended.
func (w *cpuWatch) finish(status *backend.Status) error {
	if w == nil {
		return nil
	}
	defer close(w.exited)
	r, _ := w.read() // after a failure it is the last good reading
	status.CPU = max(status.CPU, r.Used)
	status.CPUExceeded = status.CPU > w.p.Limits.CPUTime
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}
