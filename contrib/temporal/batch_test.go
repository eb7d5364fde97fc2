package temporal

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
)

// worstResult is the largest that a hostile command can make its result.
func worstResult(job Job) Result {
	flood := make([]byte, 1<<20)
	r := newResult(&sandbox.Result{
		ExitCode: 137, Reason: sandbox.OutOfMemory, Stdout: flood, Stderr: flood, StdoutDropped: 1 << 62, StderrDropped: 1 << 62,
		Usage:   sandbox.Usage{WallTime: math.MaxInt64, CPUTime: math.MaxInt64, PeakMemory: math.MaxInt64},
		Denials: slices.Repeat([]sandbox.Denial{{Kind: sandbox.DeniedHost, Name: "<<<<"}}, 100),
	}, job.outputLimit())
	if len(job.Steps) > 0 {
		r = summary(slices.Repeat([]Result{r}, len(job.Steps)))
		r.Error = failure(errors.New(strings.Repeat("<", 9999))).Error
	}
	r.Attempt = 5
	return r
}

func TestEveryPartFitsAPayload(t *testing.T) {
	for _, job := range []Job{{}, {OutputLimit: 1}, {OutputLimit: maxOutput}, {Stdin: make([]byte, 1<<20)}, {Steps: make([]Step, maxSteps)}} {
		job.Args = []string{"true"}
		for _, r := range []Result{worstResult(job), failure(errors.New(strings.Repeat("<", 9999)))} {
			if jsonSize(r) > job.cost() {
				t.Errorf("limit %d: a result of %d bytes, with %d set aside", job.OutputLimit, jsonSize(r), job.cost())
			}
		}
		jobs := slices.Repeat([]Job{job}, 3*maxPayload/job.cost()+1)
		total := 0
		for _, p := range split(jobs) {
			in, _ := json.Marshal(part{formatVersion, p})
			out, _ := json.Marshal(slices.Repeat([]Result{worstResult(job)}, len(p)))
			total += len(p)
			if len(p) == 0 || len(p) > 512 || max(len(in), len(out)) > 2_000_000 {
				t.Errorf("a part of %d jobs, %d bytes in and %d out", len(p), len(in), len(out))
			}
		}
		if total != len(jobs) {
			t.Errorf("%d of %d jobs are in a part", total, len(jobs))
		}
	}
}

func TestKeepEnds(t *testing.T) {
	for limit, want := range map[int]string{1: "f", 3: "aef", 4: "abef", 6: "abcdef", 9: "abcdef"} {
		got, dropped := keepEnds([]byte("abcdef"), 10, limit)
		if !bytes.Equal(got, []byte(want)) || dropped != int64(16-len(want)) {
			t.Errorf("limit %d: %q and %d dropped", limit, got, dropped)
		}
	}
}

func TestAnInvalidBatchNeverReachesTheServer(t *testing.T) {
	ok := []string{"true"}
	for want, job := range map[string]Job{
		"no program":   {},
		"negative":     {Args: ok, Timeout: -1},
		"output limit": {Args: ok, OutputLimit: 1 << 20},
		"heartbeat":    {Args: ok, HeartbeatTimeout: time.Millisecond},
		"UTF-8":        {Args: []string{"\xff"}},
		"NUL":          {Args: ok, Env: []string{"A=\x00"}},
		"KEY=VALUE":    {Args: ok, Env: []string{"A"}},
		"outside":      {Args: ok, Files: map[string][]byte{"../x": nil}},
		"as JSON":      {Args: ok, Stdin: make([]byte, 2<<20)},

		"belong in one":  {Args: ok, Steps: []Step{{Args: ok}}},
		"step 1: ":       {Steps: []Step{{Args: ok}, {}}},
		"65 steps":       {Steps: make([]Step, 65)},
		"collect limit":  {Args: ok, CollectLimit: 2 << 20},
		"empty path":     {Args: ok, Collect: []string{""}},
		"result could":   {Args: ok, OutputLimit: maxOutput, Collect: ok, CollectLimit: maxCollected},
		"Limits.Memory":  {Args: ok, Limits: Limits{Memory: 512}},
		"Limits.CPUs is": {Args: ok, Limits: Limits{CPUs: math.NaN()}},
	} {
		_, err := Submit(t.Context(), nil, Batch{ID: "b", Jobs: []Job{{Args: ok}, job}})
		if err == nil || !strings.Contains(err.Error(), "job 1: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want job 1 and %q", err, want)
		}
	}
	if _, err := Submit(t.Context(), nil, Batch{}); err == nil {
		t.Error("a batch without an ID was taken")
	}
}
