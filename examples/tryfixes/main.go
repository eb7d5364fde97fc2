// Tryfixes tries several fixes at once, each in its own fork of one sandbox, and
// applies the first on the command line whose tests pass. The set-up runs only once,
// and the other fixes never touch the directory.
//
// Each fix is a script, as a model might propose it:
//
//	go run ./examples/tryfixes DIR 'make deps' 'make test' 'git apply a.patch' 'git apply b.patch'
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/rootfs"
)

func main() {
	if len(os.Args) < 5 {
		log.Fatal("usage: tryfixes DIR SETUP TEST FIX...")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2], os.Args[3], os.Args[4:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

var errNoFix = errors.New("no fix passes the tests, so nothing was applied")

func run(ctx context.Context, dir, setup, test string, fixes []string, out io.Writer) error {
	sb, err := sandbox.New(
		sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()),
		sandbox.WithToolchains(),
		sandbox.WithTimeout(10*time.Minute),
	)
	if err != nil {
		return err
	}
	defer sb.Close() // which closes the forks too

	start, err := prepare(ctx, sb, setup)
	if err != nil {
		return err
	}
	defer start.Close()

	forks, failures := make([]*sandbox.Session, len(fixes)), make([]error, len(fixes))
	var trying sync.WaitGroup
	for i, fix := range fixes {
		trying.Go(func() { forks[i], failures[i] = try(ctx, sb, start, fix, test) })
	}
	trying.Wait()

	winner := -1
	for i, failure := range failures {
		if failure != nil {
			fmt.Fprintf(out, "fix %d: %v\n", i+1, failure)
			continue
		}
		fmt.Fprintf(out, "fix %d: the tests pass\n", i+1)
		if winner < 0 {
			winner = i
		}
	}
	if winner < 0 {
		return errNoFix
	}
	if err := apply(ctx, forks[winner]); err != nil {
		return err
	}
	fmt.Fprintf(out, "applied fix %d\n", winner+1)
	return nil
}

// prepare runs the set-up, and returns the files that every fork starts from.
func prepare(ctx context.Context, sb *sandbox.Sandbox, setup string) (*sandbox.Checkpoint, error) {
	s, err := sb.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close() // a checkpoint outlives its session
	if err := succeed(ctx, s, "the set-up", setup); err != nil {
		return nil, err
	}
	return s.Checkpoint(ctx)
}

// try runs a fix and the tests in a new fork. It returns the fork if both succeed.
func try(ctx context.Context, sb *sandbox.Sandbox, start *sandbox.Checkpoint, fix, test string) (*sandbox.Session, error) {
	fork, err := sb.Resume(ctx, start)
	if err != nil {
		return nil, err
	}
	err = succeed(ctx, fork, "the fix", fix)
	if err == nil {
		err = succeed(ctx, fork, "the tests", test)
	}
	if err != nil {
		fork.Close()
		return nil, err
	}
	return fork, nil
}

// succeed runs a script, and returns an error unless it exits with 0.
func succeed(ctx context.Context, s *sandbox.Session, what, script string) error {
	res, err := s.Run(ctx, sandbox.Shell(script))
	if err == nil && res.ExitCode != 0 {
		// %q keeps the command's control characters away from the terminal.
		err = fmt.Errorf("%s failed with code %d: %.200q", what, res.ExitCode, res.Stderr)
	}
	return err
}

// apply writes a fork's changes to the directory. They reach back to before the set-up,
// so it leaves out the files that git ignores, such as what the set-up built. Merge
// keeps the edits that a person has made to other lines meanwhile.
func apply(ctx context.Context, fork *sandbox.Session) error {
	changes, err := fork.UnignoredChanges(ctx)
	if err != nil {
		return err
	}
	defer changes.Close()
	return changes.Apply(ctx, rootfs.Merge())
}
