package cgroup

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

var every = Limits{Memory: 32 << 20, CPUs: 2, PIDs: 16}

// hog holds 64 MiB.
const hog = "dd if=/dev/zero of=/dev/null bs=64M count=1"

func parent(t testing.TB, l Limits) *Parent {
	t.Helper()
	p, err := Find(l)
	if errors.Is(err, spec.ErrUnsupported) {
		testenv.Lacks(t, "cgroup", err.Error())
	}
	must(t, err)
	return p
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t testing.TB, l Limits) *Group {
	t.Helper()
	g, err := parent(t, l).Create(l)
	must(t, err)
	t.Cleanup(func() {
		must(t, g.Remove())
		wantDirectories(t, g, false)
	})
	return g
}

func leaf(t testing.TB, g *Group) *Group {
	t.Helper()
	l, err := g.Leaf()
	must(t, err)
	t.Cleanup(func() { must(t, l.Remove()) })
	return l
}

func wantDirectories(t testing.TB, g *Group, want bool) {
	t.Helper()
	for _, pl := range g.places {
		if got := exists(pl.dir, "cgroup.procs"); got != want {
			t.Errorf("%s exists: %v, want %v", pl.dir, got, want)
		}
	}
}

// shell prepares a script that joins g as the helper's children do.
func shell(g *Group, script string) *exec.Cmd {
	tasks, dir := g.Join()
	for i := range tasks {
		script = "echo 0 >&" + strconv.Itoa(3+i) + "\n" + script
	}
	cmd := exec.Command("/bin/sh", "-c", script)
	cmd.ExtraFiles = tasks
	if dir != nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	}
	return cmd
}

// started returns the first line that cmd prints, and leaves it running.
func started(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	line, err := bufio.NewReader(out).ReadString('\n')
	must(t, err)
	return line[:len(line)-1]
}

func stats(t testing.TB, g *Group) Stats {
	t.Helper()
	s, err := g.Stats()
	must(t, err)
	return s
}

func TestMemoryLimit(t *testing.T) {
	roomy := create(t, Limits{Memory: 256 << 20})
	must(t, shell(roomy, hog).Run())
	if s := stats(t, roomy); s.OOMKills != 0 || s.PeakMemory < 64<<20 {
		t.Errorf("under the limit: %+v", s)
	}
	tight := create(t, every)
	if shell(tight, hog).Run() == nil {
		t.Error("64 MiB fitted in 32")
	}
	if s := stats(t, tight); s.OOMKills == 0 || s.PeakMemory > 33<<20 {
		t.Errorf("over the limit: %+v", s)
	}
}

func TestOOMIsBlamedOnOneLeaf(t *testing.T) {
	g := create(t, every)
	quiet, greedy := leaf(t, g), leaf(t, g)
	bystander := shell(quiet, "echo up; exec sleep 60")
	started(t, bystander)
	defer quiet.WatchOOM(func() { t.Error("the bystander's watch fired") })()
	fired := make(chan error, 1)
	defer greedy.WatchOOM(func() { fired <- greedy.Kill() })()

	if shell(greedy, hog+"; sleep 30").Run() == nil {
		t.Fatal("the command outlived its child's kill")
	}
	must(t, <-fired)
	if q, g := stats(t, quiet), stats(t, greedy); q.OOMKills != 0 || g.OOMKills == 0 {
		t.Errorf("bystander %+v, hog %+v", q, g)
	}
	if left, _ := processes(quiet.places[0].dir); len(left) != 1 {
		t.Errorf("the bystander's leaf holds %v", left)
	}
	must(t, shell(leaf(t, g), "true").Run())
}

func TestOOMEventsWake(t *testing.T) {
	g := create(t, every)
	pl, _ := g.place(memory)
	events, err := pl.oomEvents()
	must(t, err)
	defer events.Close()
	alarm := make(chan struct{}, 1)
	go relay(events, alarm)
	<-alarm
	time.Sleep(50 * time.Millisecond) // a v2 file is also ready at the start
	select {
	case <-alarm:
	default:
	}
	_ = shell(g, hog).Run()
	select {
	case <-alarm:
	case <-time.After(10 * time.Second):
		t.Error("no event")
	}
}

func TestRefusedForks(t *testing.T) {
	const forks = "for i in 1 2 3 4 5 6 7 8; do sleep 60 & done"
	roomy := create(t, Limits{PIDs: 16})
	must(t, shell(roomy, forks).Run())
	if s := stats(t, roomy); s.RefusedForks != 0 {
		t.Errorf("under the limit: %+v", s)
	}
	whole, session := create(t, Limits{PIDs: 4}), create(t, Limits{PIDs: 4})
	for name, g := range map[string]*Group{"group": whole, "leaf": leaf(t, session)} {
		if shell(g, forks).Run() == nil || stats(t, g).RefusedForks == 0 {
			t.Errorf("%s over the limit: %+v", name, stats(t, g))
		}
	}
	next := leaf(t, session)
	must(t, shell(next, "true").Run())
	if s := stats(t, next); s.RefusedForks != 0 {
		t.Errorf("the next leaf inherited the blame: %+v", s)
	}
}

func TestCPULimitThrottles(t *testing.T) {
	g := create(t, Limits{CPUs: 0.05})
	started(t, shell(leaf(t, g), "echo up; while :; do :; done"))
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		n, err := readNumber(g.places[0].dir, "cpu.stat", "nr_throttled")
		must(t, err)
		if n > 0 {
			return
		}
	}
	t.Error("a busy loop was never throttled")
}

func TestKillOutrunsForks(t *testing.T) {
	g := create(t, Limits{PIDs: 32})
	l := leaf(t, g)
	started(t, shell(l, "echo up; while :; do (sleep 60 &) done 2>/dev/null"))
	must(t, g.Kill())
	if left, err := processes(l.places[0].dir); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
}

func TestLeafWithBackgroundProcess(t *testing.T) {
	g := create(t, every)
	l := leaf(t, g)
	cmd := shell(l, "echo up; exec sleep 60")
	started(t, cmd)
	must(t, l.Remove())
	wantDirectories(t, l, true)
	must(t, cmd.Process.Kill())
	_ = cmd.Wait()

	next := leaf(t, g)
	wantDirectories(t, l, false)
	started(t, shell(next, "echo up; exec sleep 60"))
	must(t, g.Remove())
	wantDirectories(t, g, false)
	if _, err := g.Leaf(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("Leaf after Remove: %v", err)
	}
}

func TestAddProcess(t *testing.T) {
	g := create(t, every)
	cmd := exec.Command("/bin/sh", "-c", "echo up; exec sleep 60")
	started(t, cmd)
	if g.AddProcess(0) == nil {
		t.Fatal("pid 0 was accepted")
	}
	must(t, g.AddProcess(cmd.Process.Pid))
	must(t, g.Kill())
	if err := cmd.Wait(); err == nil {
		t.Error("the process survived its group")
	}
}

func TestUnified(t *testing.T) {
	g, err := Unified()
	if errors.Is(err, spec.ErrUnsupported) {
		testenv.Lacks(t, "cgroup", err.Error())
	}
	must(t, err)
	cmd := shell(g, "echo up; exec sleep 60")
	started(t, cmd)
	if got, _ := processes(g.Path()); len(got) != 1 || got[0] != cmd.Process.Pid {
		t.Errorf("%s holds %v", g.Path(), got)
	}
	must(t, g.Remove())
	wantDirectories(t, g, false)
}

func TestSweepSparesTheLiving(t *testing.T) {
	live, dead := create(t, every), create(t, every)
	orphan := shell(leaf(t, dead), "echo up; exec sleep 60")
	started(t, orphan)
	closeAll(dead.locks) // all that its owner's death does
	// Another process's sweep may hold the lock for a moment.
	_ = retry(time.Now().Add(patience), func() error {
		Sweep()
		for _, pl := range dead.places {
			if exists(pl.dir, "cgroup.procs") {
				return syscall.EBUSY
			}
		}
		return nil
	})
	wantDirectories(t, live, true)
	wantDirectories(t, dead, false)
}

func TestCreateRacesWithSweep(t *testing.T) {
	p := parent(t, every)
	done := make(chan struct{})
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(done)
	wg.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				sweep(p.places[0].dir)
			}
		}
	})
	for range 100 {
		g, err := p.Create(every)
		must(t, err)
		wantDirectories(t, g, true)
		must(t, g.Remove())
	}
}

func BenchmarkCreateRemove(b *testing.B) {
	p := parent(b, every)
	for b.Loop() {
		g, err := p.Create(every)
		must(b, err)
		stop := g.WatchOOM(func() {})
		stats(b, g)
		stop()
		must(b, g.Remove())
	}
}
