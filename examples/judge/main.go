// Judge runs a submitted program against test cases under limits, and prints a
// verdict for each. A case is a pair of files NAME.in and NAME.out.
//
//	go run ./examples/judge examples/judge/testdata/sum.sh examples/judge/testdata
package main

import (
	"bytes"
	"context"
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

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: judge PROGRAM CASES")
	}
	if err := run(context.Background(), os.Stdout, os.Args[1], os.Args[2], 2*time.Second); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, program, cases string, timeLimit time.Duration) error {
	program, err := filepath.Abs(program)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(cases)
	if err != nil {
		return err
	}
	sb, err := sandbox.New(
		sandbox.WithReadOnly(program), // the cases stay hidden, because they hold the answers
		sandbox.WithCgroup(cgroup.Limits{Memory: 64 << 20, CPUs: 1, PIDs: 16}),
		sandbox.WithTimeout(timeLimit),
		sandbox.WithOutputLimit(1<<20),
		sandbox.WithDiskLimit(16<<20),
	)
	if err != nil {
		return err
	}
	defer sb.Close()

	for _, entry := range entries {
		name, isCase := strings.CutSuffix(entry.Name(), ".in")
		if !isCase {
			continue
		}
		input, err := os.ReadFile(filepath.Join(cases, name+".in"))
		if err != nil {
			return err
		}
		answer, err := os.ReadFile(filepath.Join(cases, name+".out"))
		if err != nil {
			return err
		}
		cmd := sandbox.Command(program)
		cmd.Stdin = bytes.NewReader(input)
		res, err := sb.Run(ctx, cmd) // a fresh sandbox, so nothing carries over to the next case
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %s (%v of CPU, %d KiB)\n",
			name, verdict(res, answer), res.Usage.CPUTime.Round(time.Millisecond), res.Usage.PeakMemory>>10)
	}
	return nil
}

func verdict(res *sandbox.Result, answer []byte) string {
	refused := func(kind sandbox.DenialKind, name string) bool {
		return slices.ContainsFunc(res.Denials, func(d sandbox.Denial) bool { return d.Kind == kind && d.Name == name })
	}
	switch {
	case res.Reason == sandbox.OutOfMemory:
		return "memory limit exceeded"
	case refused(sandbox.DeniedLimit, "pids"):
		return "process limit exceeded"
	case res.StdoutDropped > 0:
		return "output limit exceeded"
	case res.Reason == sandbox.TimedOut:
		return "time limit exceeded"
	case res.ExitCode != 0:
		return "runtime error"
	case !slices.EqualFunc(bytes.Fields(res.Stdout), bytes.Fields(answer), bytes.Equal):
		return "wrong answer"
	}
	return "accepted"
}
