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

	"github.com/sandbox/sandbox"
)

// jobError is a failure that the job has caused, although its type does not show that.
type jobError struct{ error }

// jobsFault reports whether the job itself caused err, so that it would fail on any
// worker.
func jobsFault(err error) bool {
	_, cannotStart := errors.AsType[*exec.Error](err)
	_, marked := errors.AsType[jobError](err)
	return cannotStart || marked || errors.Is(err, syscall.E2BIG)
}

func (r *runner) run(ctx context.Context, job Job) (Result, error) {
	sb, err := r.sandboxFor(ctx, job)
	if err != nil {
		return Result{}, err
	}
	if sb != r.usual {
		defer sb.Close()
	}
	s, err := sb.Open(ctx)
	if err != nil {
		return Result{}, err
	}
	defer s.Close()
	if err := writeFiles(ctx, s, job.Files); err != nil {
		return Result{}, err
	}
	steps, err := runSteps(ctx, s, job)
	if err != nil {
		return Result{}, err
	}
	result := steps[0]
	if len(job.Steps) > 0 {
		result = summary(steps)
	}
	result.Files, result.Uncollected, err = collect(ctx, s, job)
	return result, err
}

func writeFiles(ctx context.Context, s *sandbox.Session, files map[string][]byte) error {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := s.WriteFile(ctx, name, files[name], 0o755); aboutAFile(err) {
			return jobError{err}
		} else if err != nil {
			return err
		}
	}
	return nil
}

// aboutAFile reports whether a file call failed because of its file, and not its sandbox.
func aboutAFile(err error) bool {
	_, refused := errors.AsType[*fs.PathError](err)
	return refused && !errors.Is(err, sandbox.ErrClosed)
}

// runSteps returns the results of the steps up to the one at which the job ends.
func runSteps(ctx context.Context, s *sandbox.Session, job Job) (results []Result, _ error) {
	left := job.timeout()
	for _, step := range job.steps() {
		if left <= 0 {
			return append(results, Result{ExitCode: 128 + int(syscall.SIGKILL), Reason: sandbox.TimedOut}), nil
		}
		step.Timeout = min(left, cmp.Or(step.Timeout, left))
		began := time.Now()
		result, err := runStep(ctx, s, job, step)
		if jobsFault(err) {
			result = failure(err)
		} else if err != nil {
			return nil, err
		}
		left -= time.Since(began)
		if results = append(results, result); result.ExitCode != 0 && !step.MayFail {
			break
		}
	}
	return results, nil
}

func runStep(ctx context.Context, s *sandbox.Session, job Job, step Step) (Result, error) {
	if err := writeFiles(ctx, s, step.Files); err != nil {
		return Result{}, err
	}
	// Cmd.Timeout would override the sandbox's own timeout, and let a job run longer
	// than the worker allows. So the job's timeout cancels a context instead.
	running, expire := context.WithCancel(ctx)
	defer expire()
	p, err := s.Start(running, sandbox.Cmd{
		Args: step.Args, Env: slices.Concat(job.Env, step.Env), Dir: step.Dir, User: step.User, Stdin: bytes.NewReader(step.Stdin),
	})
	if err != nil {
		return Result{}, blameStart(ctx, s, step, err)
	}
	defer time.AfterFunc(step.Timeout, expire).Stop()
	res, err := p.Wait()
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		res.Reason, err = sandbox.TimedOut, nil
	}
	if err != nil {
		return Result{}, err
	}
	return newResult(res, job.outputLimit()), nil
}

// blameStart marks a failure to start that the job's limits, or a step's directory or user, has caused.
func blameStart(ctx context.Context, s *sandbox.Session, step Step, err error) error {
	if errors.Is(err, sandbox.ErrConflict) {
		return jobError{err}
	}
	errno, fromKernel := errors.AsType[syscall.Errno](err)
	if step.Dir != "" && slices.Contains([]syscall.Errno{syscall.ENOENT, syscall.ENOTDIR, syscall.EACCES, syscall.ELOOP, syscall.ENAMETOOLONG}, errno) {
		return jobError{err}
	}
	// The error for an unknown user has no type, and nor has that of a sandbox which has ended.
	if step.User != "" && !fromKernel {
		if _, errAlive := s.Stat(ctx, "/"); errAlive == nil {
			return jobError{err}
		}
	}
	return err
}
