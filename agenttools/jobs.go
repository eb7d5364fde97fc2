package agenttools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox"
)

const (
	maxRunningJobs = 64
	maxEndedJobs   = 32
	maxDenials     = 10
)

// Output is the reply about a command. Its Text is the command's two streams, in the order in
// which they were written, and its Notes say how the command ended and what was refused to it.
type Output struct {
	Reply
	// Job is the number for [Set.JobOutput] and [Set.JobKill]. It is 0 if the command never
	// became a job: it ended during the call to [Set.Shell], and Text is all of its output.
	Job int
	// Result is nil while the command runs. It holds no output.
	Result *sandbox.Result
	// Next is the offset of the byte that follows Text in the command's output.
	Next int64
	// Dropped counts the bytes of output that Text leaves out. A line in Text says where.
	Dropped int64
}

// job is one command of the shell tool.
type job struct {
	process *sandbox.Process
	timeout time.Duration
	stop    context.CancelFunc // ends it, after a grace period
	log     jobLog
	number  int         // 0 until a reply has to name it; guarded by jobs.mu
	undone  atomic.Bool // an undo has ended it

	done   chan struct{} // closed when the rest is set
	result *sandbox.Result
	err    error
	notes  []string
}

func (j *job) ended() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// await returns when the job has ended, or after wait if that is above zero.
func (j *job) await(ctx context.Context, wait time.Duration) error {
	var expired <-chan time.Time
	if wait > 0 {
		expired = time.After(wait)
	}
	select {
	case <-j.done:
	case <-expired:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// jobs holds the commands that a reply has named.
type jobs struct {
	mu       sync.Mutex
	byNumber map[int]*job
	last     int
}

// name returns a job's number, and gives it one if it has none.
func (js *jobs) name(j *job) int {
	js.mu.Lock()
	defer js.mu.Unlock()
	if j.number != 0 {
		return j.number
	}
	if js.byNumber == nil {
		js.byNumber = map[int]*job{}
	}
	if ended := js.numbers(true); len(ended) >= maxEndedJobs {
		for _, number := range ended[:len(ended)-maxEndedJobs+1] {
			delete(js.byNumber, number)
		}
	}
	js.last++
	j.number, js.byNumber[js.last] = js.last, j
	return j.number
}

// numbers lists the jobs that have ended, or those that have not. The caller holds js.mu.
func (js *jobs) numbers(ended bool) []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(js.byNumber)), func(n int) bool { return js.byNumber[n].ended() != ended })
}

func (js *jobs) running() (list []*job) {
	js.mu.Lock()
	defer js.mu.Unlock()
	for _, number := range js.numbers(false) {
		list = append(list, js.byNumber[number])
	}
	return list
}

func (js *jobs) checkRoom() error {
	js.mu.Lock()
	defer js.mu.Unlock()
	if running := js.numbers(false); len(running) >= maxRunningJobs {
		return fmt.Errorf("%d jobs are running, which is the limit; end one with job_kill, such as job %d", len(running), running[0])
	}
	return nil
}

func (js *jobs) find(number int) (*job, error) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if j := js.byNumber[number]; j != nil {
		return j, nil
	}
	if len(js.byNumber) == 0 {
		return nil, fmt.Errorf("there is no job %d; start one by calling shell with background set to true", number)
	}
	return nil, fmt.Errorf("there is no job %d; choose among the running jobs %v and the ended jobs %v", number, js.numbers(false), js.numbers(true))
}

// JobOutputArgs are the arguments of [Set.JobOutput].
type JobOutputArgs struct {
	Job         int     `json:"job" jsonschema:"the number that shell gave"`
	Offset      *int64  `json:"offset,omitempty" jsonschema:"the byte to start at, counted from the end if negative; leave it out to get what is new"`
	WaitSeconds float64 `json:"wait_seconds,omitempty" jsonschema:"first wait up to this long for the job to end"`
}

// JobOutput returns a job's state, and what it has written since the last reply about it, or else
// a page from an offset. A job's log keeps the start of its output and at least the last MiB. Of
// the jobs that have ended, the last 32 are kept.
func (s *Set) JobOutput(ctx context.Context, args JobOutputArgs) (Output, error) {
	j, err := s.jobs.find(args.Job)
	if err != nil {
		return Output{}, err
	}
	wait, err := seconds("wait_seconds", args.WaitSeconds)
	if err != nil {
		return Output{}, err
	}
	if s.detachAfter > 0 {
		wait = min(wait, s.detachAfter)
	}
	// A job that undo has killed takes a moment to report its end.
	if j.undone.Load() {
		wait = max(wait, grace)
	}
	if wait > 0 {
		if err := j.await(ctx, wait); err != nil {
			return Output{}, err
		}
	}
	if args.Offset == nil {
		return s.withUsersEdits(ctx, s.news(j, j.ended())), nil
	}
	ended := j.ended()
	page, err := j.log.page(*args.Offset)
	if err != nil {
		return Output{}, err
	}
	return s.withUsersEdits(ctx, s.output(j, ended, page)), nil
}

// JobKillArgs are the arguments of [Set.JobKill].
type JobKillArgs struct {
	Job int `json:"job" jsonschema:"the number that shell gave"`
}

// JobKill ends a job and all that it started, with SIGTERM and a second later with SIGKILL. It
// returns what the job has written since the last reply about it.
func (s *Set) JobKill(ctx context.Context, args JobKillArgs) (Output, error) {
	j, err := s.jobs.find(args.Job)
	if err != nil {
		return Output{}, err
	}
	j.stop()
	if err := j.await(ctx, 0); err != nil {
		return Output{}, err
	}
	// A job that had ended by itself may have left processes behind.
	if err := j.process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return Output{}, err
	}
	return s.withUsersEdits(ctx, s.news(j, true)), nil
}

// news returns the reply with what a job has written since the last one.
func (s *Set) news(j *job, ended bool) Output {
	return s.output(j, ended, j.log.unread(ended, func() int { return s.jobs.name(j) }))
}

// output makes a reply. ended must have been read before the excerpt was, or the reply could
// say that the job has ended and lack its last words.
func (s *Set) output(j *job, ended bool, e excerpt) Output {
	out := Output{Reply: Reply{Text: e.text}, Next: e.next, Dropped: e.dropped}
	if e.remain > 0 {
		out.Notes = append(out.Notes, fmt.Sprintf("%d bytes remain; call again with offset %d", e.remain, e.next))
	}
	if !ended {
		out.Job = s.jobs.name(j)
		out.Notes = append(out.Notes, fmt.Sprintf("running as job %d; call job_output to wait for it or read more, or job_kill to end it", out.Job))
		return out
	}
	s.jobs.mu.Lock()
	out.Job, out.Result = j.number, j.result
	s.jobs.mu.Unlock()
	out.Notes = slices.Concat(out.Notes, j.notes, describeDenials(j.result.Denials), []string{j.describeEnd()})
	return out
}

func (j *job) describeEnd() string {
	r := j.result
	text := fmt.Sprintf("exit code %d", r.ExitCode)
	switch {
	case r.Reason == sandbox.Exited:
	case j.undone.Load():
		text += " (ended by undo)"
	case r.Reason == sandbox.TimedOut:
		text += fmt.Sprintf(" (timed out after %v)", j.timeout)
	case r.Reason == sandbox.Signaled:
		text += fmt.Sprintf(" (killed by signal %d)", r.ExitCode-128)
	default:
		text += " (" + strings.ReplaceAll(string(r.Reason), "_", " ") + ")"
	}
	return fmt.Sprintf("%s; %.2f s, %.2f s of CPU, %d MiB", text, r.Usage.WallTime.Seconds(), r.Usage.CPUTime.Seconds(), r.Usage.PeakMemory>>20)
}

func describeDenials(denials []sandbox.Denial) (notes []string) {
	for i, d := range denials {
		if i == maxDenials {
			return append(notes, fmt.Sprintf("%d more denials are left out", len(denials)-i))
		}
		note := fmt.Sprintf("the sandbox refused %.400s", d)
		if d.Option != "" {
			note += "; only the user can allow that"
		}
		notes = append(notes, note)
	}
	return notes
}

// seconds converts a model's number, up to a day.
func seconds(name string, value float64) (time.Duration, error) {
	switch {
	case value == 0:
		return 0, nil
	case value > 0:
		return max(time.Millisecond, time.Duration(min(value, 24*60*60)*float64(time.Second))), nil
	}
	return 0, fmt.Errorf("%s is %v; give a number above 0, or leave it out", name, value)
}
