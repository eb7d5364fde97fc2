package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/flock"
)

// patience bounds the wait for killed processes to exit.
const patience = 5 * time.Second

// Kill ends every process in g and its leaves, and waits briefly for them to
// exit. Start nothing more in g afterwards.
func (g *Group) Kill() error {
	places := g.places
	// Each process is in the group's directory of every hierarchy, so killing through
	// one is enough. Prefer cgroup v2 or the pids controller, which can also stop it
	// from forking.
	if i := slices.IndexFunc(places, func(pl place) bool { return pl.v2 || pl.has(pids) }); i >= 0 {
		places = places[i:]
	}
	if len(places) == 0 {
		return nil
	}
	dir := places[0].dir
	return retry(time.Now().Add(patience), func() error {
		if killTree(dir) {
			return fmt.Errorf("cgroup: processes in %q have not exited: %w", dir, unix.EBUSY)
		}
		return nil
	})
}

// awaitReaping waits briefly until the processes that Kill ended have been reaped. A zombie
// is no longer listed in its cgroup, but still counts against the limit on processes.
func (g *Group) awaitReaping() {
	pl, ok := g.place(pids)
	if !ok {
		return
	}
	_ = retry(time.Now().Add(time.Second), func() error {
		if n, _ := readNumber(pl.dir, "pids.current", ""); n > 0 {
			return unix.EBUSY
		}
		return nil
	})
}

// killTree signals every process at or beneath dir, and reports whether it
// found any.
func killTree(dir string) (alive bool) {
	if write(dir, "cgroup.kill", "1") == nil {
		populated, _ := readNumber(dir, "cgroup.events", "populated")
		return populated != 0
	}
	_ = write(dir, "pids.max", "0") // where there is one, it stops a fork bomb outrunning us
	listed, _ := processes(dir)
	for batch := range slices.Chunk(listed, 128) {
		killMembers(dir, batch)
	}
	alive = len(listed) > 0
	for _, child := range children(dir) {
		alive = killTree(child) || alive
	}
	return alive
}

// killMembers kills those processes of batch that are still in the cgroup. It opens a
// pidfd for each before it reads the list again, so that it cannot kill an unrelated
// process that has reused a pid.
func killMembers(dir string, batch []int) {
	handles := make(map[int]*os.Process, len(batch))
	for _, pid := range batch {
		if pid <= 0 || handles[pid] != nil {
			continue
		}
		if p, err := os.FindProcess(pid); err == nil {
			handles[pid] = p
		}
	}
	members, _ := processes(dir)
	for _, pid := range members {
		if p := handles[pid]; p != nil {
			_ = p.Kill() // it may have exited
		}
	}
	for _, p := range handles {
		_ = p.Release()
	}
}

// Remove kills what is left in a group and removes it with its leaves.
//
// On a leaf it neither kills nor waits: one that still holds background
// processes goes once they have exited, or with its group. A second call does
// nothing.
func (g *Group) Remove() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.removed {
		return nil
	}
	g.removed = true
	busy := g.release()
	if p := g.parent; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.lingering = append(p.lingering, busy...)
		return nil
	}
	defer closeAll(g.locks)
	if len(busy) == 0 {
		return nil
	}
	return retry(time.Now().Add(patience), func() error {
		var errs []error
		for _, dir := range busy {
			errs = append(errs, destroy(dir))
		}
		return errors.Join(errs...)
	})
}

// release closes the descriptors by which processes join the group, removes its empty
// directories, and returns the others.
func (g *Group) release() (busy []string) {
	closeAll(g.tasks)
	if g.dir != nil {
		g.dir.Close()
	}
	for _, pl := range g.places {
		if err := unix.Rmdir(pl.dir); err != nil && !gone(err) {
			busy = append(busy, pl.dir)
		}
	}
	return busy
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

// destroy removes a tree of cgroups. If processes keep it busy, destroy kills them and
// returns EBUSY, so that the caller tries again.
func destroy(dir string) error {
	err := removeTree(dir)
	if errors.Is(err, unix.EBUSY) {
		killTree(dir)
	}
	return err
}

func removeTree(dir string) error {
	err := unix.Rmdir(dir)
	if errors.Is(err, unix.EBUSY) {
		for _, child := range children(dir) {
			_ = removeTree(child) // a failure shows in the parent's
		}
		err = unix.Rmdir(dir)
	}
	if err != nil && !gone(err) {
		return &fs.PathError{Op: "cgroup: remove", Path: dir, Err: err}
	}
	return nil
}

// retry calls f until it is no longer busy, or until the deadline.
func retry(deadline time.Time, f func() error) error {
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if err := f(); !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// lockGroup takes the lock that marks a group as owned. The kernel drops it
// when the owner dies.
func lockGroup(dir string) (*os.File, error) {
	f, err := open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	if err := flock.Try(int(f.Fd()), flock.Exclusive); err != nil {
		f.Close()
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return f, nil
}

// Sweep removes the groups that dead processes left beneath the caller's own,
// with whatever still runs in them.
func Sweep() {
	all, _ := readLayout()
	var done []*hierarchy
	for _, h := range []*hierarchy{all.holder(pids), all.holder(memory), all.holder(cpu), all.holder(cpuacct), all.holder(cpuset), all.unified()} {
		if h == nil || slices.Contains(done, h) {
			continue
		}
		done = append(done, h)
		if dir, ok := h.directory(h.home()); ok {
			sweep(dir)
		}
	}
}

func sweep(parent string) {
	deadline := time.Now().Add(time.Second)
	for _, dir := range children(parent) {
		if name := path.Base(dir); len(name) != nameLength || !strings.HasPrefix(name, prefix) {
			continue
		}
		if lock, err := lockGroup(dir); err == nil {
			_ = retry(deadline, func() error { return destroy(dir) }) // the next sweep tries again
			lock.Close()
		}
	}
}
