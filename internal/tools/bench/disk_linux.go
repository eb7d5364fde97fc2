package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/rootfs"
)

func init() { suites["disk"] = benchDisk }

const (
	diskLimit = 100 << 20
	// entryCost is the bytes that each directory entry counts against the limit; see
	// docs/limits.md.
	entryCost = 256
)

// filled returns a session that has written empty files, 100 in each directory, to a
// copy-on-write workspace.
type filled struct {
	*sandbox.Session
	state string
}

func (f *fixtures) filled(files int, opts ...sandbox.Option) filled {
	state := f.disk()
	s := f.session(append(opts, sandbox.WithWorkspace(f.dir(), rootfs.CopyOnWrite()), sandbox.WithStateDir(state))...)
	if f.err == nil {
		script := fmt.Sprintf("names=$(seq 100); for d in $(seq %d); do mkdir $d && (cd $d && touch $names) || exit; done", files/100)
		f.err = running("", s, sandbox.Shell(script)).run()
	}
	return filled{s, state}
}

// overshoot runs a writer until the limit ends it, and returns by how many MiB
// the files on the host pass the limit.
func (s filled) overshoot(writer string) (float64, error) {
	res, err := s.Run(context.Background(), sandbox.Shell(writer))
	if err != nil {
		return 0, err
	}
	if len(res.Denials) == 0 {
		return 0, fmt.Errorf("%s: exit %d with no denial: %s", writer, res.ExitCode, res.Stderr)
	}
	var used int64
	err = filepath.WalkDir(s.state, func(path string, entry fs.DirEntry, err error) error {
		var st syscall.Stat_t
		if errors.Is(err, fs.ErrPermission) {
			return nil // the overlay's work directory
		}
		err = errors.Join(err, syscall.Lstat(path, &st))
		used += entryCost + st.Blocks*512
		return err
	})
	return float64(used-diskLimit) / (1 << 20), errors.Join(err, running("", s, sandbox.Command("rm", "big")).run())
}

// neighbour writes and deletes 256 MiB over and over on the sandboxes' disk, until stop.
func neighbour(dir string) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	var err error
	var writing sync.WaitGroup
	writing.Go(func() {
		for block := make([]byte, 256<<20); ctx.Err() == nil && err == nil; {
			err = errors.Join(os.WriteFile(dir+"/noise", block, 0o600), os.Remove(dir+"/noise"))
		}
	})
	return sync.OnceValue(func() error {
		cancel()
		writing.Wait()
		return err
	})
}

func benchDisk() error {
	var f fixtures
	defer f.close()
	limit := sandbox.WithDiskLimit(diskLimit)
	free, large, empty, noise := f.filled(100_000), f.filled(100_000, limit), f.filled(0, limit), f.disk()
	syscall.Sync() // or the fixtures' writeback would be timed

	measure := func(where string) error {
		with, without := "100,000 files, limit"+where, "100,000 files, no limit"+where
		t, err := f.race(*rounds, running(without, free, sandbox.Command(program)), running(with, large, sandbox.Command(program)))
		if err != nil {
			return err
		}
		t.ratio(with, without, 2)
		return errors.Join(printOvershoot("no files"+where, empty), printOvershoot("100,000 files"+where, large))
	}
	if err := measure(""); err != nil {
		return err
	}
	stop := neighbour(noise)
	err := measure(", busy disk")
	return errors.Join(err, stop())
}

func printOvershoot(name string, s filled) error {
	for _, writer := range []string{
		"dd if=/dev/zero of=big bs=1M count=2048",
		"dd if=/dev/zero of=big bs=512M count=1",
		"fallocate -l 2G big",
	} {
		var mib []float64
		for range 5 {
			over, err := s.overshoot(writer)
			if err != nil {
				return err
			}
			mib = append(mib, max(0, over))
		}
		slices.Sort(mib)
		fmt.Printf("  overshoot of 100 MiB: median %4.0f, most %4.0f MiB   %s: %s\n", mib[len(mib)/2], mib[len(mib)-1], name, writer)
	}
	return nil
}
