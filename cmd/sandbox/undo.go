package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/sandbox/sandbox"
)

// undoDepth is how many of a session's last runs can be undone.
const undoDepth = 20

// checkpointsDir is where a saved checkpoint shares the session's files instead of
// copying them.
func (l *lasting) checkpointsDir() string { return filepath.Join(l.files(), "checkpoints") }

func (l *lasting) checkpointDir(number int) string {
	return filepath.Join(l.checkpointsDir(), strconv.Itoa(number))
}

// beginRun takes in the host's edits, and saves the checkpoint that undoes the run
// that follows. It also saves the run's settings, so its masks are on disk before any
// command starts.
func (l *lasting) beginRun(ctx context.Context, session *sandbox.Session) error {
	if err := session.Sync(ctx); err != nil {
		return l.failed(err)
	}
	cp, err := session.Checkpoint(ctx)
	if err != nil {
		return l.failed(err)
	}
	defer cp.Close()
	l.dropUnlisted()
	next, number := l.record, 1
	if len(next.Undo) > 0 {
		number = next.Undo[len(next.Undo)-1] + 1
	}
	if err := cp.Save(ctx, l.checkpointDir(number)); err != nil {
		return l.failed(err)
	}
	next.Undo, next.LastUsed = append(slices.Clone(next.Undo), number), time.Now()
	return l.save(next)
}

// endRun forgets the runs beyond undoDepth. If the command never started, it forgets
// this run instead. A failure loses no work, so it is printed and not returned.
func (l *lasting) endRun(started bool) {
	keep := l.undoable()
	if !started {
		keep = l.record.Undo[:max(0, len(l.record.Undo)-1)]
	}
	if err := l.setUndo(keep); err != nil {
		say("cleaning up: %s", message(err))
	}
}

// applied forgets every run. A checkpoint from before an Apply knows nothing of it, so
// restoring one would put the session in conflict with its own work on the host.
func (l *lasting) applied() error { return l.setUndo(nil) }

// undoable returns the checkpoints of the runs that can be undone. The record lists more
// while a run is in progress, or after one was killed.
func (l *lasting) undoable() []int { return l.record.Undo[max(0, len(l.record.Undo)-undoDepth):] }

// undo puts the session's files back as they were before its last run.
func (l *lasting) undo(ctx context.Context, session *sandbox.Session) error {
	steps := l.undoable()
	cp, err := sandbox.LoadCheckpoint(l.checkpointDir(steps[len(steps)-1]))
	if err != nil {
		return l.failed(err)
	}
	defer cp.Close()
	if err := session.Restore(ctx, cp); err != nil {
		return l.failed(err)
	}
	return l.setUndo(steps[:len(steps)-1])
}

// setUndo shortens the list of checkpoints. The record changes first, so it never
// lists one that is gone.
func (l *lasting) setUndo(numbers []int) error {
	if len(numbers) == len(l.record.Undo) {
		return nil
	}
	next := l.record
	next.Undo = numbers
	if err := l.save(next); err != nil {
		return err
	}
	l.dropUnlisted()
	return nil
}

// dropUnlisted removes the numbered checkpoints that the record does not list. One that
// stays only takes up space, until the next call tries again.
func (l *lasting) dropUnlisted() {
	entries, _ := os.ReadDir(l.checkpointsDir())
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil && !slices.Contains(l.record.Undo, number) {
			_ = os.RemoveAll(l.checkpointDir(number))
		}
	}
}

// counted returns a phrase such as "1 run" or "2 runs".
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
