package temporal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"go.temporal.io/sdk/activity"
	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/sandbox/sandbox"
)

// DefaultQueue is the task queue of the sandbox-worker command and of [Submit].
const DefaultQueue = "sandbox"

const (
	activityName = "sandbox.Run"
	workflowName = "sandbox.Batch"
)

// Register makes a worker serve [Execute] and [Submit]. Each job runs in a fresh
// sandbox of sb. If sb has a workspace that is not copy-on-write, all jobs share its
// files.
func Register(w worker.Registry, sb *sandbox.Sandbox) {
	w.RegisterActivityWithOptions(runner{sb}.activity, activity.RegisterOptions{Name: activityName})
	w.RegisterWorkflowWithOptions(fanOut, workflow.RegisterOptions{Name: workflowName})
}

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
	const setUpTime = 5 * time.Minute
	options := workflow.GetActivityOptions(ctx)
	options.StartToCloseTimeout = max(job.timeout(), job.timeout()+setUpTime) // the sum may overflow
	options.HeartbeatTimeout = cmp.Or(job.HeartbeatTimeout, 30*time.Second)
	options.RetryPolicy = &sdk.RetryPolicy{MaximumAttempts: 5}
	options.WaitForCancellation = true
	options.DisableEagerExecution = true // it would favour the workflow's own worker
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activityName, request{formatVersion, job})
}

func invalid(err error) error {
	return sdk.NewNonRetryableApplicationError(err.Error(), "InvalidJob", nil)
}

type runner struct{ sb *sandbox.Sandbox }

// activity runs one job. A failure that a retry cannot fix goes into the Result,
// because Temporal retries an activity that returns an ordinary error.
func (r runner) activity(ctx context.Context, req request) (Result, error) {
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

// jobsFault reports whether the job itself caused err, so that it would fail on any
// worker.
func jobsFault(err error) bool {
	_, cannotStart := errors.AsType[*exec.Error](err)
	_, cannotWrite := errors.AsType[fileError](err)
	return cannotStart || cannotWrite || errors.Is(err, syscall.E2BIG)
}

// fileError is a failure to write one of a job's files into the sandbox.
type fileError struct{ error }

func (r runner) run(ctx context.Context, job Job) (Result, error) {
	s, err := r.sb.Open(ctx)
	if err != nil {
		return Result{}, err
	}
	defer s.Close()
	for _, name := range slices.Sorted(maps.Keys(job.Files)) {
		err := s.WriteFile(ctx, name, job.Files[name], 0o755)
		if _, refused := errors.AsType[*fs.PathError](err); refused && !errors.Is(err, sandbox.ErrClosed) {
			err = fileError{err}
		}
		if err != nil {
			return Result{}, err
		}
	}
	// Cmd.Timeout would override the sandbox's own timeout, and let a job run longer
	// than the worker allows. So the job's timeout cancels a context instead.
	running, expire := context.WithCancel(ctx)
	defer expire()
	p, err := s.Start(running, sandbox.Cmd{Args: job.Args, Env: job.Env, Stdin: bytes.NewReader(job.Stdin)})
	if err != nil {
		return Result{}, err
	}
	defer time.AfterFunc(job.timeout(), expire).Stop()
	res, err := p.Wait()
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		res.Reason, err = sandbox.TimedOut, nil
	}
	if err != nil {
		return Result{}, err
	}
	return newResult(res, job.outputLimit()), nil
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
