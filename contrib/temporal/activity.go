package temporal

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.temporal.io/sdk/activity"
	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// DefaultQueue is the task queue of the sandbox-worker command and of [Submit].
const DefaultQueue = "sandbox"

const (
	activityName = "sandbox.Run"
	workflowName = "sandbox.Batch"
)

// Execute schedules a job from a workflow, and returns the future of its
// [Result]. It keeps the task queue of the context's activity options, and sets
// the timeouts and retries. Cancelling the context kills the command.
//
// A command that fails produces a Result, and is not retried. The future fails if
// the job is invalid or cancelled, or if five attempts were lost with their workers.
func Execute(ctx workflow.Context, job Job) workflow.Future {
	if err := job.check(); err != nil {
		future, set := workflow.NewFuture(ctx)
		set.SetError(invalid(err))
		return future
	}
	setUpTime := 5 * time.Minute
	if job.Image != "" {
		setUpTime = time.Hour // the worker may have to pull it
	}
	options := workflow.GetActivityOptions(ctx)
	options.StartToCloseTimeout = max(job.timeout(), job.timeout()+setUpTime) // the sum may overflow
	options.HeartbeatTimeout = cmp.Or(job.HeartbeatTimeout, 30*time.Second)
	options.RetryPolicy = &sdk.RetryPolicy{MaximumAttempts: 5}
	options.WaitForCancellation = true
	options.DisableEagerExecution = true // it would favour the workflow's own worker
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activityName, request{versionOf(job), job})
}

func invalid(err error) error {
	return sdk.NewNonRetryableApplicationError(err.Error(), "InvalidJob", nil)
}

// activity runs one job. A failure that a retry cannot fix goes into the Result,
// because Temporal retries an activity that returns an ordinary error.
func (r *runner) activity(ctx context.Context, req request) (Result, error) {
	if err := errors.Join(checkVersion(req.Version), req.Job.check()); err != nil {
		return Result{}, invalid(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go heartbeat(ctx)

	result, err := r.run(ctx, req.Job)
	if ctx.Err() != nil {
		return Result{}, ctx.Err()
	}
	if jobsFault(err) {
		result, err = failure(err), nil
	}
	result.Attempt = int(activity.GetInfo(ctx).Attempt)
	return result, err
}

// heartbeat tells the server that the worker is alive. The server's reply is also
// how a cancellation arrives. The SDK throttles the heartbeats that it really sends.
func heartbeat(ctx context.Context) {
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			activity.RecordHeartbeat(ctx)
		case <-ctx.Done():
			return
		}
	}
}
