package temporal

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"
)

const (
	// A job that needs nothing of harnessVersion keeps formatVersion, so that released workers
	// take it and its batch keeps its workflow ids. They refuse the later version, whose fields
	// they would ignore.
	formatVersion, harnessVersion = 1, 2

	// maxPayload leaves room beneath the 2 MiB that a server accepts by default.
	maxPayload = 1536 << 10

	defaultOutput, maxOutput = 4 << 10, 512 << 10
	// resultOverhead is the maximum JSON size of a result, not counting its two
	// streams.
	resultOverhead = 3 << 10
)

// Job is one command, or several steps, for a fresh sandbox. Its JSON form may be at most
// 1.5 MiB, in which Stdin and Files grow by a third because of Base64. So may the largest
// result that its limits allow.
type Job struct {
	// Args is the program and its arguments. A job has either Args or Steps.
	Args []string `json:"args"`
	// Env holds KEY=VALUE entries, added to the sandbox's environment.
	Env   []string `json:"env,omitempty"`
	Stdin []byte   `json:"stdin,omitempty"`
	// Files are written first, with mode 0755, at paths relative to the working
	// directory.
	Files map[string][]byte `json:"files,omitempty"`

	// Timeout is how long the command, or all steps together, may run. Exceeding it
	// produces a Result, not an error. The default is 10 minutes. The worker's
	// sandbox.WithTimeout also applies to each command.
	Timeout time.Duration `json:"timeout_ns,omitempty"`
	// OutputLimit is how many bytes of each stream the result keeps, half from its
	// start and half from its end. The default is 4 KiB, and the maximum is 512 KiB.
	OutputLimit int `json:"output_limit,omitempty"`
	// HeartbeatTimeout is how long the worker may be silent before the job is given to
	// another. The default is 30 seconds, and the minimum is 1 second.
	HeartbeatTimeout time.Duration `json:"heartbeat_timeout_ns,omitempty"`

	// Image is the sandbox's root, as oci.Open takes it. It has to be on the worker's
	// allowlist; see [RegisterPolicy]. The default is the worker's own root.
	Image string `json:"image,omitempty"`
	// Limits lowers the worker's limits. Asking for more produces a Result with an Error.
	Limits Limits `json:"limits,omitzero"`
	// Steps, of which there may be 64, run in order until one fails.
	Steps []Step `json:"steps,omitempty"`
	// Collect lists the files and directories to bring back in [Result.Files], however the
	// commands have ended. A path is absolute, or relative to the working directory.
	Collect []string `json:"collect,omitempty"`
	// CollectLimit is how many bytes those files may have together. The default is 64 KiB, and
	// the maximum is 1 MiB.
	CollectLimit int `json:"collect_limit,omitempty"`
}

func (j Job) timeout() time.Duration { return cmp.Or(j.Timeout, 10*time.Minute) }
func (j Job) outputLimit() int       { return cmp.Or(j.OutputLimit, defaultOutput) }
func (j Job) collectLimit() int      { return cmp.Or(j.CollectLimit, defaultCollected) }

// steps returns the job's commands, in either form.
func (j Job) steps() []Step {
	if len(j.Steps) > 0 {
		return j.Steps
	}
	return []Step{{Args: j.Args, Stdin: j.Stdin}}
}

// cost is the larger of the job's JSON size and the maximum JSON size of its result.
func (j Job) cost() int { return max(jsonSize(j), j.resultCost()) }

func (j Job) resultCost() int {
	cost := len(j.steps())*(2*(j.outputLimit()+2)*4/3+resultOverhead) + j.collectCost()
	if len(j.Steps) > 0 {
		cost += resultOverhead
	}
	return cost
}

func jsonSize[T Job | Result | string](v T) int {
	data, _ := json.Marshal(v) // only a limit that check refuses can fail
	return len(data)
}

func (j Job) check() error {
	switch {
	case len(j.Steps) > 0 && len(j.Args)+len(j.Stdin) > 0:
		return errors.New("the job has Steps, so its Args and Stdin belong in one of those")
	case len(j.Steps) > maxSteps:
		return fmt.Errorf("the job has %d steps, and the limit is %d", len(j.Steps), maxSteps)
	case j.Timeout < 0:
		return fmt.Errorf("the timeout %v is negative", j.Timeout)
	case j.OutputLimit < 0 || j.OutputLimit > maxOutput:
		return fmt.Errorf("the output limit %d is not between 0 and %d", j.OutputLimit, maxOutput)
	case j.CollectLimit < 0 || j.CollectLimit > maxCollected:
		return fmt.Errorf("the collect limit %d is not between 0 and %d", j.CollectLimit, maxCollected)
	case len(j.Collect) > maxVisited || slices.Contains(j.Collect, ""):
		return fmt.Errorf("the job collects an empty path, or more than %d", maxVisited)
	case j.HeartbeatTimeout != 0 && j.HeartbeatTimeout < time.Second:
		return fmt.Errorf("the heartbeat timeout %v is under a second", j.HeartbeatTimeout)
	}
	for i, step := range j.steps() {
		if err := step.check(); err != nil && len(j.Steps) > 0 {
			return fmt.Errorf("step %d: %w", i, err)
		} else if err != nil {
			return err
		}
	}
	names := slices.Sorted(maps.Keys(j.Files))
	if err := cmp.Or(checkText(slices.Concat(names, j.Collect, []string{j.Image})), checkEnv(j.Env), j.Limits.check()); err != nil {
		return err
	}
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("file %.80q is outside the working directory", name)
		}
	}
	if size := jsonSize(j); size > maxPayload {
		return fmt.Errorf("the job takes %d bytes as JSON, and the limit is %d; put large inputs in the workers' image", size, maxPayload)
	}
	if size := j.resultCost(); size > maxPayload {
		return fmt.Errorf("the job's result could take %d bytes as JSON, and the limit is %d; lower OutputLimit or CollectLimit", size, maxPayload)
	}
	return nil
}

// request is a job as the server's history keeps it.
type request struct {
	Version int `json:"version"`
	Job     Job `json:"job"`
}

// versionOf returns the oldest format that holds the jobs.
func versionOf(jobs ...Job) int {
	for _, j := range jobs {
		if j.Image != "" || j.Limits != (Limits{}) || len(j.Steps)+len(j.Collect) > 0 {
			return harnessVersion
		}
	}
	return formatVersion
}

func checkVersion(version int) error {
	if version < formatVersion || version > harnessVersion {
		return fmt.Errorf("the input has format version %d, and this worker reads %d to %d", version, formatVersion, harnessVersion)
	}
	return nil
}
