// Package temporal runs sandboxed jobs on many machines, through a Temporal
// server.
//
// # Run a worker
//
// Start the sandbox-worker command on each machine, or add [Register] or
// [RegisterPolicy] to a worker of your own. The worker sets the policy, and a job cannot
// widen it.
//
// # Run a batch
//
//	results, err := temporal.Submit(ctx, c, temporal.Batch{
//		ID:   "nightly",
//		Jobs: []temporal.Job{{Args: []string{"make", "test"}}},
//	})
//
// # Run a harness's task
//
// A [Job] can name its image and [Limits], run several [Step]s in one sandbox, and bring
// files back. The worker's policy has the ceilings, and the worker lists the images.
//
// # Run a job from your own workflow
//
//	ctx = workflow.WithTaskQueue(ctx, temporal.DefaultQueue) // the workers' queue
//	var res temporal.Result
//	err := temporal.Execute(ctx, job).Get(ctx, &res)
//
// # Limits
//
// A job has one result, but may run up to five times when workers are lost. Its
// input and output are kept in the server's history, so they are bounded (see
// [Job]) and must hold no secret.
package temporal
