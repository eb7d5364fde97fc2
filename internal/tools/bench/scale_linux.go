package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
)

func init() { suites["scale"] = benchScale }

// benchScale does the usual amount of each kind of work, and ten times as much.
func benchScale() error {
	var f fixtures
	defer f.close()
	dir, plain := f.dir(), f.sandbox()
	for _, work := range []struct {
		name  string
		usual int
		make  func(n int) func() error
	}{
		{"grants", 30, func(n int) func() error {
			paths := make([]string, n)
			for i := range paths {
				paths[i] = dir + "/" + strconv.Itoa(i)
				f.err = errors.Join(f.err, os.MkdirAll(paths[i], 0o755))
			}
			return newAndRun(sandbox.WithReadOnly(paths...))
		}},
		{"egress rules", 100, func(n int) func() error {
			var policy egress.Policy
			for i := range n {
				policy.Allow = append(policy.Allow, fmt.Sprintf("*.host%d.test", i))
			}
			return newAndRun(sandbox.WithEgressPolicy(policy), sandbox.Without(sandbox.EBPF))
		}},
		{"arguments", 1000, func(n int) func() error {
			return running("", plain, sandbox.Command(program, slices.Repeat([]string{"some/file/name.go"}, n)...)).run
		}},
		{"concurrent runs", 8, func(n int) func() error {
			return func() error {
				errs := make([]error, n)
				var all sync.WaitGroup
				for i := range errs {
					all.Go(func() { errs[i] = running("", plain, sandbox.Command(program)).run() })
				}
				all.Wait()
				return errors.Join(errs...)
			}
		}},
	} {
		few := contender{fmt.Sprint(work.usual, " ", work.name), work.make(work.usual)}
		many := contender{fmt.Sprint(10*work.usual, " ", work.name), work.make(10 * work.usual)}
		t, err := f.race(*rounds/10+1, few, many)
		if err != nil {
			return err
		}
		t.ratio(many.name, few.name, 10)
		small, errSmall := allocated(few)
		large, errLarge := allocated(many)
		if err := errors.Join(errSmall, errLarge); err != nil {
			return err
		}
		atMost(fmt.Sprintf("the caller's allocations, %.0f KiB / %.0f KiB", large/1024, small/1024), large/small, 10)
	}
	return nil
}

// newAndRun times New as well as Run, so it includes compiling the policy.
func newAndRun(opts ...sandbox.Option) func() error {
	return func() error {
		sb, err := sandbox.New(opts...)
		if err != nil {
			return err
		}
		return errors.Join(running("", sb, sandbox.Command(program)).run(), sb.Close())
	}
}

// allocated returns the median of the bytes that a contender allocates.
func allocated(c contender) (float64, error) {
	sizes := make([]float64, 9)
	for i := range sizes {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if err := c.run(); err != nil {
			return 0, err
		}
		runtime.ReadMemStats(&after)
		sizes[i] = float64(after.TotalAlloc - before.TotalAlloc)
	}
	slices.Sort(sizes)
	return sizes[len(sizes)/2], nil
}
