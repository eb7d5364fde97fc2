package sandbox

import (
	"bytes"
	"encoding/json"
	"math"
	"time"
	"unicode/utf8"

	"github.com/sandbox/sandbox/internal/spec"
)

// MarshalJSON writes r in the form that `sandbox run --json` prints:
//
//	{"exit_code":0,"reason":"exited","stdout":"hi\n","stderr":"",
//	 "stdout_dropped":0,"stderr_dropped":0,"layers":["seccomp"],"denials":[],
//	 "usage":{"wall_seconds":0.004,"cpu_seconds":0.002,"peak_memory":3145728}}
//
// A denial has "kind", "name" and "count", and "detail", "option" and "flag" unless
// they are empty. Output that is not valid UTF-8 appears with replacement
// characters, and its exact bytes are in "stdout_base64" or "stderr_base64".
//
// A struct that embeds a Result inherits this method, so its other fields would
// be left out of the JSON. Give the Result a field name instead.
func (r Result) MarshalJSON() ([]byte, error) {
	form := spec.ResultJSON{
		ExitCode: r.ExitCode, Reason: string(r.Reason),
		Stdout: string(r.Stdout), StdoutBase64: unlessUTF8(r.Stdout), StdoutDropped: r.StdoutDropped,
		Stderr: string(r.Stderr), StderrBase64: unlessUTF8(r.Stderr), StderrDropped: r.StderrDropped,
		Layers:  append([]Layer{}, r.Layers...),
		Denials: []spec.DenialJSON{},
		Usage: spec.UsageJSON{
			WallSeconds: r.Usage.WallTime.Seconds(), CPUSeconds: r.Usage.CPUTime.Seconds(), PeakMemory: r.Usage.PeakMemory,
		},
	}
	for _, d := range r.Denials {
		form.Denials = append(form.Denials, spec.DenialJSON(d))
	}
	return marshal(form)
}

// UnmarshalJSON reads what [Result.MarshalJSON] writes. It also reads a Result that was stored in
// the default form of encoding/json, with Go's field names and Base64 output.
func (r *Result) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	// encoding/json ignores the case of keys, so "Stdout" cannot tell the two
	// forms apart. "ExitCode" differs from "exit_code" by more than case.
	var old struct{ ExitCode *int }
	if err := json.Unmarshal(data, &old); err != nil {
		return err
	}
	if old.ExitCode != nil {
		type withoutMethods Result
		return json.Unmarshal(data, (*withoutMethods)(r))
	}

	var form spec.ResultJSON
	if err := json.Unmarshal(data, &form); err != nil {
		return err
	}
	*r = Result{
		ExitCode: form.ExitCode, Reason: Reason(form.Reason),
		Stdout: exactOutput(form.Stdout, form.StdoutBase64), StdoutDropped: form.StdoutDropped,
		Stderr: exactOutput(form.Stderr, form.StderrBase64), StderrDropped: form.StderrDropped,
		Usage:  Usage{fromSeconds(form.Usage.WallSeconds), fromSeconds(form.Usage.CPUSeconds), form.Usage.PeakMemory},
		Layers: append([]Layer(nil), form.Layers...),
	}
	for _, d := range form.Denials {
		r.Denials = append(r.Denials, Denial(d))
	}
	return nil
}

func unlessUTF8(output []byte) []byte {
	if utf8.Valid(output) {
		return nil
	}
	return output
}

func exactOutput(text string, exact []byte) []byte {
	if len(exact) > 0 || text == "" {
		return exact
	}
	return []byte(text)
}

func fromSeconds(seconds float64) time.Duration {
	return time.Duration(math.Round(seconds * float64(time.Second)))
}

// reportJSON is the JSON form of a Report. Its keys are released, and must stay.
type reportJSON struct {
	Layers   []layerJSON `json:"layers"`
	Warnings []string    `json:"warnings,omitempty"`
}

type layerJSON struct {
	Layer     Layer    `json:"layer"`
	Available bool     `json:"available"`
	Enforced  bool     `json:"enforced"`
	How       string   `json:"how"`
	Gaps      []string `json:"gaps"`
	Cause     string   `json:"cause,omitempty"`
	Remedy    string   `json:"remedy,omitempty"`
}

// MarshalJSON writes r in the form that `sandbox doctor --json` prints:
//
//	{"layers":[{"layer":"seccomp","available":true,"enforced":true,"how":"default allowlist","gaps":[]}]}
//
// "available" is true when [LayerReport.Cause] is empty. A layer's "cause" and
// "remedy", and the report's "warnings", appear unless they are empty.
//
// A struct that embeds a Report inherits this method, so its other fields would
// be left out of the JSON. Give the Report a field name instead.
func (r Report) MarshalJSON() ([]byte, error) {
	form := reportJSON{Layers: []layerJSON{}, Warnings: r.Warnings}
	for _, l := range r.Layers {
		form.Layers = append(form.Layers, layerJSON{
			Layer: l.Layer, Available: l.Cause == "", Enforced: l.Enforced, How: l.How,
			Gaps: append([]string{}, l.Gaps...), Cause: l.Cause, Remedy: l.Remedy,
		})
	}
	return marshal(form)
}

// UnmarshalJSON reads what [Report.MarshalJSON] writes. It ignores the case of
// keys, so it also reads a Report that was stored with Go's field names.
func (r *Report) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var form reportJSON
	if err := json.Unmarshal(data, &form); err != nil {
		return err
	}
	*r = Report{Warnings: form.Warnings}
	for _, l := range form.Layers {
		r.Layers = append(r.Layers, LayerReport{
			Layer: l.Layer, Enforced: l.Enforced, How: l.How,
			Gaps: append([]string(nil), l.Gaps...), Cause: l.Cause, Remedy: l.Remedy,
		})
	}
	return nil
}

// marshal does not escape "<", ">" and "&". The encoder that calls MarshalJSON
// does that afterwards, unless its user has turned escaping off.
func marshal[T spec.ResultJSON | reportJSON | eventJSON](form T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(form); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), nil
}
