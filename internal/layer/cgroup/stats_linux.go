package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Stats reads g's counters. Call it on the group that the processes joined, since
// not every kernel adds a leaf's counts to its parent's.
func (g *Group) Stats() (Stats, error) {
	var s Stats
	var errs []error
	need := func(n int64, err error) int64 {
		errs = append(errs, err)
		return n
	}
	ifKept := func(n int64, err error) int64 {
		if errors.Is(err, fs.ErrNotExist) {
			return 0
		}
		return need(n, err)
	}
	for _, pl := range g.places {
		if pl.has(memory) {
			s.OOMKills = int(need(pl.oomKills()))
			peak := "memory.max_usage_in_bytes"
			if pl.v2 {
				peak = "memory.peak" // since Linux 5.19
			}
			s.PeakMemory = ifKept(readNumber(pl.dir, peak, ""))
		}
		if pl.has(pids) {
			refused := need(readNumber(pl.dir, "pids.events", "max"))
			if g.parent != nil {
				refused += max(0, g.parent.refusedByOwnLimit()-g.refusedBefore)
			}
			s.RefusedForks = int(refused)
		}
		if pl.v2 || pl.has(cpu) && s.CPU == 0 { // most v1 hosts mount cpuacct with cpu
			used, err := pl.cpuTime()
			s.CPU = time.Duration(ifKept(int64(used), err))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return s, fmt.Errorf("cgroup: %w", err)
	}
	return s, nil
}

// refusedByOwnLimit returns how many forks g's own pids.max has refused.
//
// Since Linux 6.11, v2 counts a refused fork in the group whose limit refused it,
// and not in the leaf where it was tried. A leaf is therefore charged with the
// growth of its parent's count, so commands that run at the same time all report
// it. Older kernels and v1 count it in the leaf. They lack this file, and the
// result is 0.
func (g *Group) refusedByOwnLimit() int64 {
	pl, ok := g.place(pids)
	if !ok || !pl.v2 {
		return 0
	}
	n, _ := readNumber(pl.dir, "pids.events.local", "max")
	return n
}

func (p place) oomFile() string {
	if p.v2 {
		return "memory.events"
	}
	return "memory.oom_control"
}

func (p place) oomKills() (int64, error) { return readNumber(p.dir, p.oomFile(), "oom_kill") }

// WatchOOM calls killed once, on another goroutine, when the kernel has killed a
// process of g for lack of memory. Call stop before Remove. stop waits for a
// running call of killed, so killed must not call it.
//
// A command can exit before killed is called, so check Stats afterwards too.
func (g *Group) WatchOOM(killed func()) (stop func()) {
	pl, ok := g.place(memory)
	if !ok {
		return func() {}
	}
	stopped := make(chan struct{})
	alarm := make(chan struct{}, 1)
	var wg sync.WaitGroup
	// If this fails, awaitKill still finds the kill by polling.
	events, err := pl.oomEvents()
	if err == nil {
		wg.Go(func() { relay(events, alarm) })
	}
	wg.Go(func() {
		sawKill := pl.awaitKill(alarm, stopped)
		if sawKill {
			killed()
		}
	})
	return sync.OnceFunc(func() {
		close(stopped)
		if events != nil {
			events.Close()
		}
		wg.Wait()
	})
}

// awaitKill waits until the group's count of OOM kills is above zero, and returns
// false if it is stopped first.
//
// An event alone proves nothing. v1 sends it before choosing a victim, and sends it
// to every leaf beneath the full group. So an event only starts a series of reads
// of the count, at growing intervals.
func (p place) awaitKill(alarm, stopped <-chan struct{}) bool {
	const slowest = time.Second
	for pause := slowest; ; {
		select {
		case <-stopped:
			return false
		case <-alarm:
			pause = time.Millisecond
		case <-time.After(pause):
			pause = min(pause+pause/2, slowest)
		}
		if n, err := p.oomKills(); n > 0 || gone(err) {
			return n > 0
		}
	}
}

// oomEvents returns a file that the runtime's poller wakes when memory runs out.
func (p place) oomEvents() (*os.File, error) {
	if p.v2 {
		return open(p.dir+"/"+p.oomFile(), unix.O_RDONLY|unix.O_NONBLOCK)
	}
	control, err := open(p.dir+"/"+p.oomFile(), unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	if err := write(p.dir, "cgroup.event_control", fmt.Sprintf("%d %d", fd, control.Fd())); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "oom events"), nil
}

// relay signals alarm once at the start and then at each event, until events is
// closed. The runtime's poller is edge-triggered, so the file does not have to be
// read.
func relay(events *os.File, alarm chan<- struct{}) {
	conn, err := events.SyscallConn()
	if err != nil {
		return
	}
	_ = conn.Read(func(uintptr) bool { // ends with an error, at Close
		select {
		case alarm <- struct{}{}:
		default:
		}
		return false
	})
}
