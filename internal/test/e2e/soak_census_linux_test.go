package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"strings"
	"time"
)

type census struct{ Descriptors, Goroutines, Children, Mounts, StateDirs int }

func (s *soak) census() census {
	fds, _ := os.ReadDir("/proc/self/fd")
	dirs, _ := os.ReadDir(s.state)
	return census{len(fds), runtime.NumGoroutine(), len(children()), strings.Count(hostFile("/proc/self/mountinfo"), "\n"), len(dirs)}
}

func (s *soak) stableCensus() census {
	for {
		before := s.census()
		time.Sleep(300 * time.Millisecond)
		if s.census() == before {
			return before
		}
	}
}

// returnTo waits until the census equals want. The garbage collector is off
// meanwhile, so a descriptor that only a finalizer would close counts as a leak.
func (s *soak) returnTo(want census) error {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for deadline := time.Now().Add(time.Minute); s.census() != want; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			_ = pprof.Lookup("goroutine").WriteTo(os.Stdout, 1)
			return fmt.Errorf("%+v, want %+v", s.census(), want)
		}
	}
	return nil
}

// children lists this process's children, zombies included.
func children() (pids []int) {
	names, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, name := range names {
		stat := hostFile(name)
		if f := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(f) > 1 && f[1] == strconv.Itoa(os.Getpid()) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(name)))
			pids = append(pids, pid)
		}
	}
	return pids
}
