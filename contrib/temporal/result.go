package temporal

import (
	"slices"
	"strings"
	"time"

	"github.com/sandbox/sandbox"
)

// Result describes how a job ended. Its fields mean the same as those of
// [sandbox.Result]. Its JSON form differs, and is fixed because servers keep it in
// their history.
type Result struct {
	// ExitCode is 0 only when the command ran to its end and succeeded.
	ExitCode int            `json:"exit_code"`
	Reason   sandbox.Reason `json:"reason,omitempty"`
	// Error says why the command could not be run. ExitCode is then 125, and
	// Reason is empty.
	Error string `json:"error,omitempty"`

	Stdout        []byte `json:"stdout,omitempty"`
	Stderr        []byte `json:"stderr,omitempty"`
	StdoutDropped int64  `json:"stdout_dropped,omitempty"`
	StderrDropped int64  `json:"stderr_dropped,omitempty"`

	WallTime   time.Duration `json:"wall_time_ns"`
	CPUTime    time.Duration `json:"cpu_time_ns"`
	PeakMemory int64         `json:"peak_memory"`

	// Denials describes what the sandbox blocked. The list is cut off at about 2 KiB.
	Denials []string        `json:"denials,omitempty"`
	Layers  []sandbox.Layer `json:"layers,omitempty"`
	// Attempt counts from 1, and is higher when workers were lost or failed.
	Attempt int `json:"attempt,omitempty"`

	// Steps has the results of a job's Steps, up to the one at which it ended. The output and
	// the denials are only there. The job's own ExitCode, Reason and Error are those of the
	// last, its times are their sums, and its PeakMemory is their highest.
	Steps []Result `json:"steps,omitempty"`
	// Files has the regular files of [Job.Collect], keyed by their paths as Collect spells them.
	// Beneath a directory, no symlink is followed. A file is never cut short.
	Files map[string][]byte `json:"files,omitempty"`
	// Uncollected names what is missing from Files, and says why. The list is cut off at 4 KiB.
	Uncollected []string `json:"uncollected,omitempty"`
}

// summary returns the result of a job that has steps.
func summary(steps []Result) Result {
	last := steps[len(steps)-1]
	r := Result{ExitCode: last.ExitCode, Reason: last.Reason, Error: last.Error, Steps: steps}
	for _, step := range steps {
		r.WallTime += step.WallTime
		r.CPUTime += step.CPUTime
		r.PeakMemory = max(r.PeakMemory, step.PeakMemory)
		if len(step.Layers) > 0 {
			r.Layers = step.Layers
		}
	}
	return r
}

func failure(err error) Result { return Result{ExitCode: 125, Error: brief(err.Error())} }

// brief shortens text so that it fits in resultOverhead even if JSON escapes every
// byte.
func brief(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), 400)], "")
}

func newResult(res *sandbox.Result, limit int) Result {
	r := Result{
		ExitCode: res.ExitCode, Reason: res.Reason, Layers: res.Layers,
		WallTime: res.Usage.WallTime, CPUTime: res.Usage.CPUTime, PeakMemory: res.Usage.PeakMemory,
	}
	const laterFields = 160 // room for the keys and numbers that are set after the denials
	for i, d := range res.Denials {
		r.Denials = append(r.Denials, brief(d.String()))
		if jsonSize(r) > resultOverhead-laterFields {
			r.Denials = r.Denials[:i]
			break
		}
	}
	r.Stdout, r.StdoutDropped = keepEnds(res.Stdout, res.StdoutDropped, limit)
	r.Stderr, r.StderrDropped = keepEnds(res.Stderr, res.StderrDropped, limit)
	return r
}

func keepEnds(data []byte, dropped int64, limit int) ([]byte, int64) {
	excess := len(data) - limit
	if excess <= 0 {
		return data, dropped
	}
	return slices.Concat(data[:limit/2], data[limit/2+excess:]), dropped + int64(excess)
}
