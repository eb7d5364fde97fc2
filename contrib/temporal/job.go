package temporal

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	formatVersion = 1

	// maxPayload leaves room beneath the 2 MiB that a server accepts by default.
	maxPayload = 1536 << 10

	defaultOutput, maxOutput = 4 << 10, 512 << 10
	// resultOverhead is the maximum JSON size of a result, not counting its two
	// streams.
	resultOverhead = 3 << 10
)

// Job is one command for a fresh sandbox. Its JSON form may be at most 1.5 MiB, in
// which Stdin and Files grow by a third because of Base64.
type Job struct {
	// Args is the program and its arguments.
	Args []string `json:"args"`
	// Env holds KEY=VALUE entries, added to the sandbox's environment.
	Env   []string `json:"env,omitempty"`
	Stdin []byte   `json:"stdin,omitempty"`
	// Files are written first, with mode 0755, at paths relative to the working
	// directory.
	Files map[string][]byte `json:"files,omitempty"`

	// Timeout is how long the command may run. Exceeding it produces a Result, not an
	// error. The default is 10 minutes. If the worker's sandbox.WithTimeout is
	// shorter, that applies instead.
	Timeout time.Duration `json:"timeout_ns,omitempty"`
	// OutputLimit is how many bytes of each stream the result keeps, half from its
	// start and half from its end. The default is 4 KiB, and the maximum is 512 KiB.
	OutputLimit int `json:"output_limit,omitempty"`
	// HeartbeatTimeout is how long the worker may be silent before the job is given to
	// another. The default is 30 seconds, and the minimum is 1 second.
	HeartbeatTimeout time.Duration `json:"heartbeat_timeout_ns,omitempty"`
}

func (j Job) timeout() time.Duration { return cmp.Or(j.Timeout, 10*time.Minute) }
func (j Job) outputLimit() int       { return cmp.Or(j.OutputLimit, defaultOutput) }

// cost is the larger of the job's JSON size and the maximum JSON size of its result.
func (j Job) cost() int {
	return max(jsonSize(j), 2*(j.outputLimit()+2)*4/3+resultOverhead)
}

func jsonSize[T Job | Result](v T) int {
	data, _ := json.Marshal(v) // neither type can fail
	return len(data)
}

func (j Job) check() error {
	switch {
	case len(j.Args) == 0 || j.Args[0] == "":
		return errors.New("the job names no program")
	case j.Timeout < 0:
		return fmt.Errorf("the timeout %v is negative", j.Timeout)
	case j.OutputLimit < 0 || j.OutputLimit > maxOutput:
		return fmt.Errorf("the output limit %d is not between 0 and %d", j.OutputLimit, maxOutput)
	case j.HeartbeatTimeout != 0 && j.HeartbeatTimeout < time.Second:
		return fmt.Errorf("the heartbeat timeout %v is under a second", j.HeartbeatTimeout)
	}
	names := slices.Sorted(maps.Keys(j.Files))
	for _, text := range slices.Concat(j.Args, j.Env, names) {
		// JSON would replace invalid UTF-8, and the worker would run a different
		// command.
		if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			return errors.New("an argument, variable or file name holds a NUL or is not UTF-8")
		}
	}
	for i, entry := range j.Env {
		if strings.Index(entry, "=") < 1 {
			return fmt.Errorf("variable %d is not KEY=VALUE", i)
		}
	}
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("file %.80q is outside the working directory", name)
		}
	}
	if size := jsonSize(j); size > maxPayload {
		return fmt.Errorf("the job takes %d bytes as JSON, and the limit is %d; put large inputs in the workers' image", size, maxPayload)
	}
	return nil
}

// request is a job as the server's history keeps it.
type request struct {
	Version int `json:"version"`
	Job     Job `json:"job"`
}

func checkVersion(version int) error {
	if version != formatVersion {
		return fmt.Errorf("the input has format version %d, and this worker reads %d", version, formatVersion)
	}
	return nil
}
