package temporal_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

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

	batch := temporal.Batch{ID: "squares"}
	for i := range 1000 {
		batch.Jobs = append(batch.Jobs, temporal.Job{
			Args:  []string{"python3", "square.py", fmt.Sprint(i)},
			Files: map[string][]byte{"square.py": []byte("import sys; print(int(sys.argv[1]) ** 2)")},
		})
	}
	results, err := temporal.Submit(context.Background(), c, batch)
	if err != nil {
		log.Fatal(err)
	}
	for _, res := range results {
		fmt.Printf("%d %s", res.ExitCode, res.Stdout)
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
