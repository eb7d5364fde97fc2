package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox/sandbox"
)

// The part of the suite "sessions" that measures memory and disk.

func benchForks(f *fixtures, workspace sandbox.Option) error {
	const name, count = "100 forks, each with a command", 100
	w, fresh := f.worked(workspace, "written", false), f.fresh(unit, workspace)
	if f.err != nil {
		return f.err
	}
	cp, err := w.editAndCheckpoint()
	if err != nil {
		return err
	}
	var forks []*sandbox.Session
	open := func() error {
		for range count {
			fork, err := w.sb.Resume(context.Background(), cp)
			if err != nil {
				return err
			}
			forks = append(forks, fork)
			if err := running("", fork, sandbox.Command(program)).run(); err != nil {
				return err
			}
		}
		return nil
	}
	closeAll := func() (err error) {
		for _, fork := range forks {
			err = errors.Join(err, fork.Close())
		}
		forks = nil
		time.Sleep(time.Second) // for the kernel to take their namespaces apart
		return err
	}
	syscall.Sync()

	processes, kernel := memoryInUse()
	if err := open(); err != nil {
		return err
	}
	processesAfter, kernelAfter := memoryInUse()
	processes, kernel = (processesAfter-processes)/count, (kernelAfter-kernel)/count
	if err := closeAll(); err != nil {
		return err
	}

	// The unit has a race of its own, since the pause after the forks would leave it a cold start.
	t, err := race(*rounds, fresh)
	if err != nil {
		return err
	}
	opened, err := racePrepared(5, map[string]func() error{name: closeAll}, contender{name, open})
	if err != nil {
		return err
	}
	t[name] = opened[name]
	t.ratio(name, unit, 150)
	atMost(fmt.Sprintf("MiB for each fork: %.2f in processes and %.2f in the kernel", processes, kernel), processes+kernel, 3)
	return nil
}

// memoryInUse returns, in MiB, the proportional set size of this process and its
// children, and the memory that the whole kernel uses for itself.
func memoryInUse() (processes, kernel float64) {
	debug.FreeOSMemory()
	self := float64(os.Getpid())
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if procField(dir+"/status", "PPid") == self || procField(dir+"/status", "Pid") == self {
			processes += procField(dir+"/smaps_rollup", "Pss")
		}
	}
	for _, name := range []string{"Slab", "KernelStack", "PageTables", "Percpu"} {
		kernel += procField("/proc/meminfo", name)
	}
	return processes / 1024, kernel / 1024
}

// procField returns the number on a line such as "Pss: 12 kB", or 0 if there is none.
func procField(file, name string) float64 {
	data, _ := os.ReadFile(file)
	for line := range strings.Lines(string(data)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == name+":" {
			value, _ := strconv.ParseFloat(fields[1], 64)
			return value
		}
	}
	return 0
}

func benchCheckpointDisk(f *fixtures, workspace sandbox.Option) error {
	const changedKiB = 4 // the one block of the edited file
	for _, busy := range []bool{false, true} {
		w := f.worked(workspace, "written", busy)
		if f.err != nil {
			return f.err
		}
		var added []float64
		var sum float64
		before, err := diskUsed(w.state)
		for err == nil && len(added) < *rounds/2+1 {
			if _, err := w.editAndCheckpoint(); err != nil {
				return err
			}
			var after float64
			after, err = diskUsed(w.state)
			added, sum, before = append(added, after-before-changedKiB), sum+after-before-changedKiB, after
		}
		if err != nil {
			return err
		}
		slices.Sort(added)
		what := fmt.Sprintf("KiB beyond what changed, over %d checkpoints (background process: %v)", len(added), busy)
		atMost("median "+what, added[len(added)/2], 64)
		atMost("mean "+what, sum/float64(len(added)), 64)
		atMost("most "+what, added[len(added)-1], 64)
	}
	return nil
}

// diskUsed returns the KiB that dir takes, counting each inode once.
func diskUsed(dir string) (float64, error) {
	blocks, seen := int64(0), map[uint64]bool{}
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		var st syscall.Stat_t
		if err == nil {
			err = syscall.Lstat(path, &st)
		}
		// An overlay's work directory cannot be read, and old ones are removed in the background.
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if !seen[st.Ino] {
			blocks, seen[st.Ino] = blocks+st.Blocks, true
		}
		return err
	})
	return float64(blocks) / 2, err
}
