package sandbox_test

import (
	"bytes"
	"encoding/json"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
)

// exact reports whether a float64 of seconds is sure to hold each duration to the nanosecond.
func exact(durations ...time.Duration) bool {
	for _, d := range durations {
		if d.Abs() > 1<<50 {
			return false
		}
	}
	return true
}

// reread writes a value and reads it back. Writing that must give the same text.
func reread[T sandbox.Result | sandbox.Report | sandbox.Event](t *testing.T, value T) (again T) {
	t.Helper()
	first, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(first, &again)
	}
	if err != nil {
		t.Fatalf("%+v: %v", value, err)
	}
	if second, err := json.Marshal(again); err != nil || !bytes.Equal(first, second) {
		t.Errorf("%s became %s, %v", first, second, err)
	}
	return again
}

// Whatever is read as a Result, a Report or an Event can be stored again, and output keeps every byte.
func FuzzJSON(f *testing.F) {
	f.Add([]byte(`{"exit_code":1,"reason":"exited","stdout":"\ufffd","stdout_base64":"/w==","layers":["seccomp"],"denials":[{"kind":"host","flag":["-x"]}],"usage":{"wall_seconds":0.004}}`), []byte("\xff<"))
	f.Add([]byte(`{"ExitCode":2,"Stdout":"aGk=","Usage":{"WallTime":5}}`), []byte("hi\n"))
	f.Add([]byte(`{"layers":[{"layer":"seccomp","available":true,"gaps":["a"],"cause":"b"}],"warnings":["c"]}`), []byte{})
	f.Add([]byte(`{"version":1,"kind":"exit","time":"2026-05-04T09:30:00.1+02:00","exit_code":3,"reason":"exited","network":{"host":"a.test"},"seconds":1.5}`), []byte{})
	f.Fuzz(func(t *testing.T, data, stderr []byte) {
		var result sandbox.Result
		if json.Unmarshal(data, &result) == nil && exact(result.Usage.WallTime, result.Usage.CPUTime) {
			result.Stderr = stderr
			if again := reread(t, result); !bytes.Equal(again.Stdout, result.Stdout) || !bytes.Equal(again.Stderr, stderr) {
				t.Errorf("%q and %q became %q and %q", result.Stdout, stderr, again.Stdout, again.Stderr)
			}
		}
		var report sandbox.Report
		if json.Unmarshal(data, &report) == nil {
			reread(t, report)
		}
		var event sandbox.Event
		if json.Unmarshal(data, &event) == nil && exact(event.Usage.WallTime, event.Usage.CPUTime, event.Duration) {
			if year := event.Time.UTC().Year(); year >= 0 && year <= 9999 { // RFC 3339 has no others
				reread(t, event)
			}
		}
	})
}
