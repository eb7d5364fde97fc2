// Command harness builds and runs tasks in parallel, without Docker or root. Each
// task is a directory:
//
//	Dockerfile      the machine that the task happens on
//	solution.sh     what is being graded; an agent would take its place
//	test.sh         exits with 0 if the task is solved
//	services/NAME/  optional: a Dockerfile for a server, which the task reaches as NAME
//
// Builds may reach Debian's archives and nothing else. Tasks have no network but
// their own services.
//
//	go run ./examples/harness examples/harness/tasks/*
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/rootfs/oci"
)

type harness struct {
	parallel int
	timeout  time.Duration
	unsolved bool // skip the solutions
	images   []oci.Option
	builds   egress.Policy
}

func main() {
	h := harness{builds: egress.Policy{Allow: egress.Debian()}}
	flag.IntVar(&h.parallel, "j", runtime.NumCPU(), "how many tasks run at a time")
	flag.DurationVar(&h.timeout, "timeout", 5*time.Minute, "the time for each solution, and for each test")
	flag.BoolVar(&h.unsolved, "unsolved", false, "skip the solutions, to see that the tests then fail")
	store := flag.String("store", "", "the image store, if not the default")
	flag.Func("allow", "a further `host` that builds may reach; may be repeated", func(host string) error {
		h.builds.Allow = append(h.builds.Allow, host)
		return nil
	})
	flag.Parse()
	if flag.NArg() == 0 || h.parallel < 1 {
		fmt.Fprintln(os.Stderr, "usage: harness [flags] TASK-DIRECTORY...")
		flag.PrintDefaults()
		os.Exit(2)
	}
	h.images = []oci.Option{oci.WithStore(*store)}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	passed := h.runAll(ctx, flag.Args(), os.Stdout)
	stop()
	if !passed {
		os.Exit(1)
	}
}

// runAll prints a verdict for each task, and reports whether they all passed.
func (h *harness) runAll(ctx context.Context, dirs []string, out io.Writer) bool {
	errs := make([]error, len(dirs))
	var group errgroup.Group
	group.SetLimit(h.parallel)
	for i, dir := range dirs {
		group.Go(func() error {
			errs[i] = h.runTask(ctx, dir)
			return errs[i]
		})
	}
	passed := group.Wait() == nil
	for i, err := range errs {
		if err == nil {
			fmt.Fprintf(out, "PASS  %s\n", dirs[i])
		} else if _, graded := errors.AsType[*failure](err); graded {
			fmt.Fprintf(out, "FAIL  %s: %v\n", dirs[i], err)
		} else {
			fmt.Fprintf(out, "ERROR %s: %v\n", dirs[i], err)
		}
	}
	return passed
}
