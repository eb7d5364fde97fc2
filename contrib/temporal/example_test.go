package temporal_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/contrib/temporal"
)

func ExampleSubmit() {
	c, err := client.Dial(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx := context.Background()
	source, lines := []byte("print(6 * 7)"), []byte("b\na\n")
	results, err := temporal.Submit(ctx, c, temporal.Batch{
		ID: "nightly",
		Jobs: []temporal.Job{
			{Args: []string{"python3", "check.py"}, Files: map[string][]byte{"check.py": source}},
			{Args: []string{"sort"}, Stdin: lines, Timeout: time.Minute},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, res := range results {
		fmt.Printf("%d %s", res.ExitCode, res.Stdout)
	}
}

func ExampleStep() {
	solution, tests := []byte("#!/bin/sh\n"), []byte("def test_nothing(): pass\n")
	job := temporal.Job{
		Image:  "ghcr.io/acme/task-17",
		Limits: temporal.Limits{Memory: 2 << 30, CPUTime: time.Minute},
		Steps: []temporal.Step{
			{Args: []string{"./solve"}, Files: map[string][]byte{"solve": solution}, Timeout: 5 * time.Minute, MayFail: true},
			{Args: []string{"pytest", "/tests", "--junitxml=/logs/report.xml"}, Files: map[string][]byte{"/tests/test_task.py": tests}},
		},
		Collect: []string{"/logs"},
	}

	c, err := client.Dial(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	results, err := temporal.Submit(context.Background(), c, temporal.Batch{ID: "evaluation", Jobs: []temporal.Job{job}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d %s", results[0].ExitCode, results[0].Files["/logs/report.xml"])
}

func ExampleExecute() {
	passes := func(ctx workflow.Context) (bool, error) {
		ctx = workflow.WithTaskQueue(ctx, temporal.DefaultQueue)
		var res temporal.Result
		err := temporal.Execute(ctx, temporal.Job{Args: []string{"make", "test"}}).Get(ctx, &res)
		return err == nil && res.ExitCode == 0, err
	}

	c, err := client.Dial(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	w := worker.New(c, "builds", worker.Options{})
	w.RegisterWorkflowWithOptions(passes, workflow.RegisterOptions{Name: "Passes"})
	if err := w.Run(worker.InterruptCh()); err != nil {
		log.Fatal(err)
	}
}

func ExampleRegister() {
	c, err := client.Dial(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	sb, err := sandbox.New(sandbox.WithCgroup(cgroup.Job))
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Close()

	w := worker.New(c, temporal.DefaultQueue, worker.Options{
		MaxConcurrentActivityExecutionSize: 8,
		MaxHeartbeatThrottleInterval:       time.Second, // how soon a cancel is heard
	})
	temporal.Register(w, sb)
	if err := w.Run(worker.InterruptCh()); err != nil {
		log.Fatal(err)
	}
}
