package temporal

import (
	"encoding/json"
	"log/slog"
	"reflect"
	"slices"
	"testing"
	"time"

	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/sandbox/sandbox"
)

// A server's history outlives the workers that wrote it, and a batch's workflow
// id is a digest of its JSON, so the released form has to stay byte for byte.
func TestReleasedJSON(t *testing.T) {
	job := Job{
		Args: []string{"sh", "run"}, Env: []string{"A=1"}, Stdin: []byte("in"), Files: map[string][]byte{"run": []byte("true")},
		Timeout: time.Minute, OutputLimit: 100, HeartbeatTimeout: time.Second,
	}
	const jobJSON = `{"args":["sh","run"],"env":["A=1"],"stdin":"aW4=","files":{"run":"dHJ1ZQ=="},` +
		`"timeout_ns":60000000000,"output_limit":100,"heartbeat_timeout_ns":1000000000}`
	checkForm(t, request{formatVersion, job}, `{"version":1,"job":`+jobJSON+`}`)
	checkForm(t, part{formatVersion, []Job{job, {Args: []string{"true"}}}}, `{"version":1,"jobs":[`+jobJSON+`,{"args":["true"]}]}`)
	checkForm(t, Result{
		ExitCode: 3, Reason: sandbox.Exited, Error: "why", Stdout: []byte("out"), Stderr: []byte("err"), StdoutDropped: 4, StderrDropped: 5,
		WallTime: 6, CPUTime: 7, PeakMemory: 8, Denials: []string{"denied"}, Layers: []sandbox.Layer{sandbox.Seccomp}, Attempt: 2,
	}, `{"exit_code":3,"reason":"exited","error":"why","stdout":"b3V0","stderr":"ZXJy","stdout_dropped":4,"stderr_dropped":5,`+
		`"wall_time_ns":6,"cpu_time_ns":7,"peak_memory":8,"denials":["denied"],"layers":["seccomp"],"attempt":2}`)
}

// sandbox.Result has a JSON form of its own, which must not reach the history.
func TestResultOfACommandKeepsTheReleasedJSON(t *testing.T) {
	checkForm(t, newResult(&sandbox.Result{
		ExitCode: 3, Reason: sandbox.Exited, Stdout: []byte("out"), Stderr: []byte("err"), StdoutDropped: 4, StderrDropped: 5,
		Usage:   sandbox.Usage{WallTime: 6, CPUTime: 7, PeakMemory: 8},
		Denials: []sandbox.Denial{{Kind: sandbox.DeniedSyscall, Name: "ptrace", Count: 1}}, Layers: []sandbox.Layer{sandbox.Seccomp},
	}, defaultOutput), `{"exit_code":3,"reason":"exited","stdout":"b3V0","stderr":"ZXJy","stdout_dropped":4,"stderr_dropped":5,`+
		`"wall_time_ns":6,"cpu_time_ns":7,"peak_memory":8,"denials":["syscall \"ptrace\""],"layers":["seccomp"]}`)
}

// The released worker wrote this history: a job that ran, an invalid one, and one with no such program.
func TestReleasedHistoryReplays(t *testing.T) {
	replayer := worker.NewWorkflowReplayer()
	replayer.RegisterWorkflowWithOptions(fanOut, workflow.RegisterOptions{Name: workflowName})
	quiet := log.NewStructuredLogger(slog.New(slog.DiscardHandler))
	if err := replayer.ReplayWorkflowHistoryFromJSONFile(quiet, "testdata/released-history.json"); err != nil {
		t.Error(err)
	}
}

// A released worker reads only version 1, and would ignore the fields that it does not know.
func TestOnlyNewJobsHaveTheNewVersion(t *testing.T) {
	released := Job{Args: []string{"true"}}
	if version, parts := versionOf(released), split(slices.Repeat([]Job{released}, 113)); version != 1 || len(parts[0]) != 112 {
		t.Errorf("a released job has version %d, and goes in parts of %d", version, len(parts[0]))
	}
	for _, job := range []Job{{Image: "a"}, {Limits: Limits{PIDs: 1}}, {Steps: []Step{{}}}, {Collect: []string{"a"}}} {
		if version := versionOf(released, job); version != 2 {
			t.Errorf("%+v has version %d", job, version)
		}
	}
}

func checkForm[T request | part | Result](t *testing.T, value T, released string) {
	t.Helper()
	written, err := json.Marshal(value)
	if err != nil || string(written) != released {
		t.Errorf("wrote %s (%v), want %s", written, err, released)
	}
	var read T
	err = json.Unmarshal([]byte(released), &read)
	if err != nil || !reflect.DeepEqual(read, value) {
		t.Errorf("read %+v (%v), want %+v", read, err, value)
	}
}
