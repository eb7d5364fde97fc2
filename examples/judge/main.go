// Judge runs a submitted program against test cases under limits, and prints a
// verdict for each. A case is a pair of files NAME.in and NAME.out.
//
//	go run ./examples/judge examples/judge/testdata/sum.sh examples/judge/testdata
//
// A problem is interactive if its directory has a program named "interactor". That
// gets the path of NAME.in, talks to the submission, and exits with 0 to accept it.
//
//	go run ./examples/judge examples/judge/testdata/guess/search.sh examples/judge/testdata/guess
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
)

const maxOutput = 1 << 20

// timeLimits holds the problem's own limit, and one that ends a program which only waits.
type timeLimits struct{ cpu, wall time.Duration }

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: judge PROGRAM CASES")
	}
	if err := run(context.Background(), os.Stdout, os.Args[1], os.Args[2], timeLimits{2 * time.Second, 10 * time.Second}); err != nil {
		log.Fatal(err)
	}
}

// judge tries one submission.
type judge struct {
	program string
	box     *sandbox.Sandbox
}

func run(ctx context.Context, out io.Writer, program, cases string, limits timeLimits) error {
	program, errProgram := filepath.Abs(program)
	cases, errCases := filepath.Abs(cases)
	entries, err := os.ReadDir(cases)
	if err := errors.Join(errProgram, errCases, err); err != nil {
		return err
	}
	box, err := sandbox.New(
		sandbox.WithReadOnly(program), // the cases stay hidden, because they hold the answers
		sandbox.WithCgroup(cgroup.Limits{Memory: 64 << 20, CPUs: 1, PIDs: 16}),
		sandbox.WithCommandLimits(sandbox.Limits{CPUTime: limits.cpu, Stack: 64 << 20, FileSize: 8 << 20, OpenFiles: 64}),
		sandbox.WithTimeout(limits.wall),
		sandbox.WithOutputLimit(maxOutput),
		sandbox.WithDiskLimit(16<<20),
	)
	if err != nil {
		return err
	}
	defer box.Close()

	j := judge{program, box}
	try := j.batch
	if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == interactorName }) {
		// The interactor has longer, so that the submission is the one to run out of time.
		jury, err := sandbox.New(sandbox.WithReadOnly(cases), sandbox.WithTimeout(2*limits.wall+time.Second))
		if err != nil {
			return err
		}
		defer jury.Close()
		try = interactive{j, jury}.try
	}
	for _, entry := range entries {
		name, isCase := strings.CutSuffix(entry.Name(), ".in")
		if !isCase {
			continue
		}
		verdict, usage, err := try(ctx, filepath.Join(cases, name))
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %s (%v of CPU, %d KiB)\n", name, verdict, usage.CPUTime.Round(time.Millisecond), usage.PeakMemory>>10)
	}
	return nil
}

// batch tries the case whose files are stem.in and stem.out.
func (j judge) batch(ctx context.Context, stem string) (verdict string, usage sandbox.Usage, err error) {
	answer, err := os.ReadFile(stem + ".out")
	if err != nil {
		return "", usage, err
	}
	input, err := os.Open(stem + ".in")
	if err != nil {
		return "", usage, err
	}
	defer input.Close()
	cmd := sandbox.Command(j.program)
	cmd.Stdin = input // the program can map a file, but not change it
	cmd.Limits.Output = maxOutput
	res, err := j.box.Run(ctx, cmd) // a fresh sandbox, so nothing carries over to the next case
	if err != nil {
		return "", usage, err
	}
	return decide(res, slices.EqualFunc(bytes.Fields(res.Stdout), bytes.Fields(answer), bytes.Equal)), res.Usage, nil
}

func decide(res *sandbox.Result, right bool) string {
	refused := func(name string) bool {
		return slices.ContainsFunc(res.Denials, func(d sandbox.Denial) bool { return d.Kind == sandbox.DeniedLimit && d.Name == name })
	}
	switch {
	case res.Reason == sandbox.OutOfMemory:
		return "memory limit exceeded"
	case refused("pids"):
		return "process limit exceeded"
	case res.Reason == sandbox.OutputExceeded, refused("disk"):
		return "output limit exceeded"
	case res.Reason == sandbox.CPUTimeExceeded:
		return "time limit exceeded"
	case res.Reason == sandbox.TimedOut:
		return "idleness limit exceeded"
	case res.ExitCode != 0:
		return "runtime error"
	case !right:
		return "wrong answer"
	}
	return "accepted"
}
