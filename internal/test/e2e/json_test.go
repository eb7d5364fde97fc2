package e2e

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
)

// checkJSONForm requires value to be written as form, and to be read back from
// form and from each of older.
func checkJSONForm[T sandbox.Result | sandbox.Report](t *testing.T, value T, form string, older ...string) {
	t.Helper()
	var written bytes.Buffer
	encoder := json.NewEncoder(&written)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil || written.String() != form+"\n" {
		t.Errorf("wrote %s (%v), want %s", &written, err, form)
	}
	for _, stored := range append(older, form) {
		var read T
		if err := json.Unmarshal([]byte(stored), &read); err != nil || !reflect.DeepEqual(read, value) {
			t.Errorf("read %+v (%v) from %s", read, err, stored)
		}
	}
	kept := value
	if err := json.Unmarshal([]byte("null"), &kept); err != nil || !reflect.DeepEqual(kept, value) {
		t.Errorf("null left %+v (%v)", kept, err)
	}
	for _, bad := range []string{`[]`, `{"layers":1}`, `{"ExitCode":1,"Layers":1}`} {
		if json.Unmarshal([]byte(bad), new(T)) == nil {
			t.Errorf("accepted %s", bad)
		}
	}
}

func TestResultAsJSON(t *testing.T) {
	checkJSONForm(t, sandbox.Result{},
		`{"exit_code":0,"reason":"","stdout":"","stderr":"","stdout_dropped":0,"stderr_dropped":0,"layers":[],"denials":[],`+
			`"usage":{"wall_seconds":0,"cpu_seconds":0,"peak_memory":0}}`)
	checkJSONForm(t, sandbox.Result{
		ExitCode: 3, Reason: sandbox.Exited, Stdout: []byte("a<b"), Stderr: []byte("\xff"), StdoutDropped: 4, StderrDropped: 5,
		Usage:   sandbox.Usage{WallTime: time.Second + 1, CPUTime: 7 * time.Millisecond, PeakMemory: 8},
		Denials: []sandbox.Denial{{Kind: sandbox.DeniedHost, Name: "n", Count: 2, Detail: "d", Option: "o", Flag: []string{"f"}}},
		Layers:  []sandbox.Layer{sandbox.Seccomp},
	},
		`{"exit_code":3,"reason":"exited","stdout":"a<b","stderr":"\ufffd","stdout_dropped":4,"stderr_dropped":5,"layers":["seccomp"],`+
			`"denials":[{"kind":"host","name":"n","count":2,"detail":"d","option":"o","flag":["f"]}],`+
			`"usage":{"wall_seconds":1.000000001,"cpu_seconds":0.007,"peak_memory":8},"stderr_base64":"/w=="}`,
		`{"ExitCode":3,"Reason":"exited","Stdout":"YTxi","Stderr":"/w==","StdoutDropped":4,"StderrDropped":5,`+
			`"Usage":{"WallTime":1000000001,"CPUTime":7000000,"PeakMemory":8},`+
			`"Denials":[{"Kind":"host","Name":"n","Count":2,"Detail":"d","Option":"o","Flag":["f"]}],"Layers":["seccomp"]}`)
}

func TestReportAsJSON(t *testing.T) {
	checkJSONForm(t, sandbox.Report{}, `{"layers":[]}`, `{"Layers":null,"Warnings":null}`)
	checkJSONForm(t, sandbox.Report{
		Layers: []sandbox.LayerReport{
			{Layer: sandbox.Seccomp, Enforced: true, How: "h"},
			{Layer: sandbox.Cgroup, Gaps: []string{"g"}, Cause: "c", Remedy: "r"},
		},
		Warnings: []string{"w"},
	},
		`{"layers":[{"layer":"seccomp","available":true,"enforced":true,"how":"h","gaps":[]},`+
			`{"layer":"cgroup","available":false,"enforced":false,"how":"","gaps":["g"],"cause":"c","remedy":"r"}],"warnings":["w"]}`,
		`{"Layers":[{"Layer":"seccomp","Enforced":true,"How":"h","Gaps":null,"Cause":"","Remedy":""},`+
			`{"Layer":"cgroup","Enforced":false,"How":"","Gaps":["g"],"Cause":"c","Remedy":"r"}],"Warnings":["w"]}`)
}
