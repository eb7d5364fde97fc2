package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func init() { suites["sessions"] = benchSessions }

const (
	writtenFiles = 20_000
	unit         = "fresh Run"
	// andCommand ends the name of a contender that also times the next command, so that
	// work which an operation puts off is counted.
	andCommand = " + command"
)

// worked is a session that has written many files, and taken a checkpoint of them.
type worked struct {
	*sandbox.Session
	f     *fixtures
	sb    *sandbox.Sandbox
	state string
	dir   string // holds the written files, inside
	first *sandbox.Checkpoint
	edits int
}

// worked opens a session that has written files beneath dir. With busy, a process stays
// in its background.
func (f *fixtures) worked(files sandbox.Option, dir string, busy bool) *worked {
	w := &worked{f: f, state: f.disk(), dir: dir}
	if w.sb = f.sandbox(files, sandbox.WithStateDir(w.state)); f.err != nil {
		return w
	}
	if w.Session, f.err = w.sb.Open(context.Background()); f.err != nil {
		return w
	}
	script := fmt.Sprintf(`mkdir %s && cd %[1]s && names=$(seq 100) && for d in $(seq 0 %d); do
		mkdir $d && for n in $names; do echo $n >$d/$n || exit; done
	done`, dir, writtenFiles/100-1)
	if busy {
		script += "; sleep 86400 >/dev/null 2>&1 &"
	}
	if f.err = running("", w, sandbox.Shell(script)).run(); f.err == nil {
		start := time.Now()
		w.first, f.err = w.checkpoint()
		fmt.Printf("  the first checkpoint, of %d new files, took %v (background process: %v)\n", writtenFiles, time.Since(start).Round(time.Millisecond/10), busy)
	}
	return w
}

// checkpoint takes a checkpoint that stays open until the end, as one for undo would.
func (w *worked) checkpoint() (*sandbox.Checkpoint, error) {
	cp, err := w.Checkpoint(context.Background())
	if err == nil {
		w.f.cleanup = append(w.f.cleanup, func() { _ = cp.Close() })
	}
	return cp, err
}

// edit changes another of the written files each time.
func (w *worked) edit() error {
	w.edits++
	name := fmt.Sprintf("%s/%d/%d", w.dir, w.edits%(writtenFiles/100), 1+w.edits/(writtenFiles/100)%100)
	return running("", w, sandbox.Shell(`echo edit >>`+name)).run()
}

func (w *worked) editAndCheckpoint() (*sandbox.Checkpoint, error) {
	if err := w.edit(); err != nil {
		return nil, err
	}
	return w.checkpoint()
}

// heat is a race whose contenders each have an untimed step before them.
type heat struct {
	contenders []contender
	prepare    map[string]func() error
}

func newHeat(peers ...contender) *heat { return &heat{peers, map[string]func() error{}} }

// add enters an operation twice: alone, and followed by a command in the session that it returns.
func (h *heat) add(name string, prepare func() error, operation func() (*sandbox.Session, error)) {
	h.prepare[name], h.prepare[name+andCommand] = prepare, prepare
	h.contenders = append(h.contenders, contender{name, func() error {
		_, err := operation()
		return err
	}}, contender{name + andCommand, func() error {
		s, err := operation()
		if err != nil {
			return err
		}
		return running("", s, sandbox.Command(program)).run()
	}})
}

func (h *heat) addCheckpoint(name string, w *worked) {
	h.add(name, w.edit, func() (*sandbox.Session, error) {
		_, err := w.checkpoint()
		return w.Session, err
	})
}

func (h *heat) addResume(name string, w *worked, cp *sandbox.Checkpoint) {
	var fork *sandbox.Session
	h.add(name, func() error {
		if fork == nil {
			return nil
		}
		return fork.Close()
	}, func() (_ *sandbox.Session, err error) {
		fork, err = w.sb.Resume(context.Background(), cp)
		return fork, err
	})
}

func (h *heat) run() (times, error) {
	syscall.Sync() // or the fixtures' writeback would be timed
	return racePrepared(*rounds/5+1, h.prepare, h.contenders...)
}

func benchSessions() error {
	var f fixtures
	defer f.close()
	large := f.tree(100_000)
	workspace := sandbox.WithWorkspace(large, rootfs.CopyOnWrite())
	var errs []error
	for _, part := range []struct {
		name string
		run  func(f *fixtures) error
	}{
		{"a workspace of 100 files", func(f *fixtures) error { return benchUndo(f, f.copyOnWrite(100), "written") }},
		{"a workspace of 100,000 files", func(f *fixtures) error { return benchUndo(f, workspace, "written") }},
		{"Debian, with 100,000 more files", func(f *fixtures) error { return benchUndo(f, f.largeImage(), "/written") }},
		{"Sync", func(f *fixtures) error { return benchSync(f, workspace, large) }},
		{"100 forks", func(f *fixtures) error { return benchForks(f, workspace) }},
		{"disk", func(f *fixtures) error { return benchCheckpointDisk(f, workspace) }},
		{"1,000 checkpoints", func(f *fixtures) error { return benchLongHistory(f, workspace) }},
	} {
		fmt.Printf("-- %s\n", part.name)
		own := fixtures{err: f.err}
		if err := part.run(&own); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", part.name, err))
		}
		own.close()
	}
	return errors.Join(errs...)
}

func (f *fixtures) largeImage() sandbox.Option {
	var img rootfs.Image
	if tarball, store := f.debian(), f.disk(); f.err == nil {
		img, f.err = oci.Open(context.Background(), tarball, oci.WithStore(store))
	}
	return sandbox.WithOverlay(f.grown(img))
}

func benchUndo(f *fixtures, files sandbox.Option, dir string) error {
	const (
		busyCheckpoint = "Checkpoint beside a process"
		plainFind      = "find"
		statFind       = "find -newer"
	)
	idle, busy, undone, tree := f.worked(files, dir, false), f.worked(files, dir, true), f.worked(files, dir, false), f.tree(writtenFiles)
	h := newHeat(f.fresh(unit, files), contender{"the edit", idle.edit},
		capturing(plainFind, "find", tree, "-name", "none"), capturing(statFind, "find", tree, "-newer", f.dir()))
	if f.err != nil {
		return f.err
	}
	cp, err := undone.editAndCheckpoint()
	if err != nil {
		return err
	}
	h.addCheckpoint("Checkpoint", idle)
	h.addCheckpoint(busyCheckpoint, busy)
	h.add("Restore", undone.edit, func() (*sandbox.Session, error) { return undone.Session, undone.Restore(context.Background(), cp) })
	h.addResume("Resume", undone, cp)
	t, err := h.run()
	if err != nil {
		return err
	}
	t.ratio("Checkpoint"+andCommand, unit, 3)
	t.ratio(busyCheckpoint+andCommand, plainFind, 1)
	t.ratio(busyCheckpoint+andCommand, statFind, 1)
	t.ratio("Restore"+andCommand, unit, 3)
	t.ratio("Resume"+andCommand, unit, 2)
	return nil
}

func benchSync(f *fixtures, workspace sandbox.Option, host string) error {
	w, saved := f.worked(workspace, "written", false), ""
	h := newHeat(f.fresh(unit, workspace))
	if f.err != nil {
		return f.err
	}
	save := func() error {
		// The last Sync must have brought in the last edit.
		if seen, err := w.ReadFile(context.Background(), "500/50"); err != nil || string(seen) != saved {
			return errors.Join(err, fmt.Errorf("the session reads %q, want %q", seen, saved))
		}
		saved = time.Now().String()
		return errors.Join(w.edit(), os.WriteFile(host+"/500/new", []byte(saved), 0o644), os.Rename(host+"/500/new", host+"/500/50"))
	}
	h.add("Sync", save, func() (*sandbox.Session, error) { return w.Session, w.Sync(context.Background()) })
	t, err := h.run()
	if err == nil {
		t.ratio("Sync"+andCommand, unit, 3)
	}
	return err
}

func benchLongHistory(f *fixtures, workspace sandbox.Option) error {
	w := f.worked(workspace, "written", false)
	all, took := []*sandbox.Checkpoint{w.first}, []time.Duration(nil)
	for f.err == nil && len(all) < 1000 {
		if err := w.edit(); err != nil {
			return err
		}
		start := time.Now()
		cp, err := w.checkpoint()
		all, took, f.err = append(all, cp), append(took, time.Since(start)), err
	}
	if f.err != nil {
		return f.err
	}
	h := newHeat()
	h.addResume("Resume of the 10th", w, all[9])
	h.addResume("Resume of the 1,000th", w, all[999])
	// The cost of a Resume rises and falls as layers pile up and are merged.
	h.addResume("Resume of the 990th", w, all[989])
	t, err := h.run()
	if err != nil {
		return err
	}
	t.ratio("Resume of the 1,000th"+andCommand, "Resume of the 10th"+andCommand, 2)
	t.ratio("Resume of the 990th"+andCommand, "Resume of the 10th"+andCommand, 2)
	slices.Sort(took)
	fmt.Printf("  taking one: median %v, most %v\n", took[len(took)/2], took[len(took)-1])
	return nil
}
