// Sandbox-worker takes jobs from a Temporal task queue, and runs each in a fresh
// sandbox. It stops on INT or TERM, and its unfinished jobs go to other workers.
//
//	sandbox-worker -address localhost:7233 -policy jobs.toml
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/contrib/temporal"
	"github.com/sandbox/sandbox/policy"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "sandbox-worker:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	address := flag.String("address", client.DefaultHostPort, "the Temporal server's `HOST:PORT`")
	namespace := flag.String("namespace", client.DefaultNamespace, "the Temporal namespace")
	queue := flag.String("queue", temporal.DefaultQueue, "the task queue")
	slots := flag.Int("slots", runtime.GOMAXPROCS(0), "how many jobs run at once")
	drain := flag.Duration("drain", 30*time.Second, "how long running jobs may go on after INT or TERM")
	file := flag.String("policy", "", "the policy `FILE` for every job (default: no host files and no network)")
	var images []string
	flag.Func("allow-image", "an image `REF` that jobs may name, in which * is any text without a / (repeatable)", func(ref string) error {
		images = append(images, ref)
		return nil
	})
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *slots < 1:
		return errors.New("-slots must be at least 1")
	}

	logger := slog.Default()
	p, err := loadPolicy(*file)
	if err != nil {
		return err
	}
	c, err := client.DialContext(ctx, client.Options{HostPort: *address, Namespace: *namespace, Logger: log.NewStructuredLogger(logger)})
	if err != nil {
		return err
	}
	defer c.Close()

	w := worker.New(c, *queue, worker.Options{
		MaxConcurrentActivityExecutionSize: *slots,
		MaxHeartbeatThrottleInterval:       time.Second, // a cancel arrives as a heartbeat's answer
		WorkerStopTimeout:                  *drain,
	})
	sandboxes, err := temporal.RegisterPolicy(ctx, w, p, images, sandbox.WithLogger(logger))
	if err != nil {
		return err
	}
	defer sandboxes.Close()
	return w.Run(worker.InterruptCh())
}

func loadPolicy(file string) (*policy.Policy, error) {
	if file == "" {
		return new(policy.Policy), nil
	}
	return policy.Load(file)
}
