package temporal

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/workflow"
	"golang.org/x/sync/errgroup"
)

// maxOpenParts bounds the workflows that one Submit has running.
const maxOpenParts = 32

// Batch is any number of independent jobs.
type Batch struct {
	// ID is required. It names the batch, and is the prefix of its workflows' ids.
	// Submitting the same ID and jobs again returns the results of the first
	// submission, for as long as the server keeps them.
	ID string
	// Queue is the workers' task queue. The default is [DefaultQueue].
	Queue string
	Jobs  []Job
}

// Submit runs a batch on the queue's workers, and returns a result for each job,
// in order. A job that could not be run has [Result.Error] set, and does not stop
// the others. An invalid job is an error before any runs.
//
// The batch is cut into workflows that fit the server's limits on payloads and
// history. When the context ends, those that are running are cancelled.
func Submit(ctx context.Context, c client.Client, b Batch) ([]Result, error) {
	if b.ID == "" {
		return nil, errors.New("temporal: the batch has no ID")
	}
	for i, job := range b.Jobs {
		if err := job.check(); err != nil {
			return nil, fmt.Errorf("temporal: job %d: %w", i, err)
		}
	}
	parts := split(b.Jobs)
	results := make([][]Result, len(parts))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxOpenParts)
	for i, jobs := range parts {
		group.Go(func() (err error) {
			results[i], err = b.runPart(ctx, c, i, part{versionOf(jobs...), jobs})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("temporal: batch %q: %w", b.ID, err)
	}
	return slices.Concat(results...), nil
}

// part is the input of one workflow.
type part struct {
	Version int   `json:"version"`
	Jobs    []Job `json:"jobs"`
}

// split divides jobs into parts whose input and output each fit in maxPayload. Every
// job costs at least resultOverhead, so a part has at most 512 jobs. That is about
// 3,000 of the 51,200 events that a workflow's history may hold, and a quarter of
// the activities that it may have pending.
func split(jobs []Job) (parts [][]Job) {
	start, total := 0, 0
	for i, job := range jobs {
		cost := job.cost()
		total += cost
		if total > maxPayload {
			parts, start, total = append(parts, jobs[start:i]), i, cost
		}
	}
	if start < len(jobs) {
		parts = append(parts, jobs[start:])
	}
	return parts
}

func (b Batch) runPart(ctx context.Context, c client.Client, index int, p part) (results []Result, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// The workflow id includes a digest of the jobs, so that a reused batch ID never
	// returns the results of other jobs.
	queue := cmp.Or(b.Queue, DefaultQueue)
	content, _ := json.Marshal(p) // it cannot fail
	sum := sha256.Sum256(append(content, queue...))
	id := fmt.Sprintf("%s/%d-%x", b.ID, index, sum[:12])

	run, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: id, TaskQueue: queue, WorkflowIDReusePolicy: enums.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE_FAILED_ONLY,
	}, workflowName, p)
	if err == nil {
		err = run.Get(ctx, &results)
	}
	if err != nil && ctx.Err() != nil {
		// Cancel even if the start seemed to fail, because the server may have received
		// it.
		cancelling, done := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer done()
		_ = c.CancelWorkflow(cancelling, id, "")
		return nil, ctx.Err()
	}
	return results, err
}

// fanOut is the workflow. It schedules every job at once, and the workers' slots
// decide how many run.
func fanOut(ctx workflow.Context, p part) ([]Result, error) {
	if err := checkVersion(p.Version); err != nil {
		return nil, invalid(err)
	}
	futures := make([]workflow.Future, len(p.Jobs))
	for i, job := range p.Jobs {
		futures[i] = Execute(ctx, job)
	}
	results := make([]Result, len(futures))
	for i, future := range futures {
		if err := future.Get(ctx, &results[i]); err != nil {
			results[i] = failure(cmp.Or(errors.Unwrap(err), err))
		}
	}
	return results, ctx.Err()
}
