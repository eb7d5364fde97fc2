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
