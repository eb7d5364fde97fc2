package main

import (
	"context"
	"fmt"
	"os"
	"syscall"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/rootfs"
)

func init() { suites["cow"] = benchCopyOnWrite }

// copyOnWrite returns a copy-on-write workspace of n files.
func (f *fixtures) copyOnWrite(n int) sandbox.Option {
	return sandbox.WithWorkspace(f.tree(n), rootfs.CopyOnWrite())
}

// tree returns a directory of n empty files, 100 in each subdirectory.
func (f *fixtures) tree(n int) string {
	dir := f.disk()
	for i := 0; i < n && f.err == nil; i++ {
		f.err = os.MkdirAll(fmt.Sprint(dir, "/w/", i/100), 0o755)
		if f.err == nil {
			f.err = os.WriteFile(fmt.Sprint(dir, "/w/", i/100, "/", i%100), nil, 0o644)
		}
	}
	return dir + "/w"
}

// changes lists the changes of a session that edited n files.
func (f *fixtures) changes(name string, workspace sandbox.Option, n int) contender {
	s := f.session(workspace)
	if f.err == nil {
		f.err = running("", s, sandbox.Shell(fmt.Sprintf("for i in $(seq 0 %d); do echo edit >$((i/100))/$((i%%100)); done", n-1))).run()
	}
	return contender{name, func() error {
		changes, err := s.Changes(context.Background())
		if err == nil && len(changes.List()) != n {
			err = fmt.Errorf("found %d changes", len(changes.List()))
		}
		return err
	}}
}

func benchCopyOnWrite() error {
	var f fixtures
	defer f.close()
	small, large := f.copyOnWrite(100), f.copyOnWrite(100_000)
	contenders := []contender{
		f.fresh("fresh Run, 100 files", small),
		f.fresh("fresh Run, 100,000 files", large),
		f.changes("Changes, 100 of 100 files", small, 100),
		f.changes("Changes, 100 of 100,000 files", large, 100),
		f.changes("Changes, 1,000 of 100,000 files", large, 1000),
	}
	syscall.Sync() // or the fixtures' writeback would be timed
	t, err := f.race(*rounds, contenders...)
	if err != nil {
		return err
	}
	// The costs should be equal. The targets allow 5% for noise.
	t.ratio("fresh Run, 100,000 files", "fresh Run, 100 files", 1.05)
	t.ratio("Changes, 100 of 100,000 files", "Changes, 100 of 100 files", 1.05)
	t.ratio("Changes, 1,000 of 100,000 files", "Changes, 100 of 100,000 files", 10.5)
	return nil
}
