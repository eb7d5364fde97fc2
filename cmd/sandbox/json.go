package main

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"

	"github.com/sandbox/sandbox"
)

// notStarted is the reason of a command that never ran.
const notStarted sandbox.Reason = "not_started"

// result is a sandbox.Result as --json and the MCP server give it.
type result struct {
	ExitCode      int             `json:"exit_code"`
	Reason        sandbox.Reason  `json:"reason"`
	Stdout        string          `json:"stdout"`
	Stderr        string          `json:"stderr"`
	StdoutDropped int64           `json:"stdout_dropped"`
	StderrDropped int64           `json:"stderr_dropped"`
	Layers        []sandbox.Layer `json:"layers"`
	Denials       []denial        `json:"denials"`
	Usage         usage           `json:"usage"`
}

type denial struct {
	Kind   sandbox.DenialKind `json:"kind"`
	Name   string             `json:"name"`
	Count  int                `json:"count"`
	Detail string             `json:"detail,omitempty"`
	Flag   []string           `json:"flag,omitempty"`
}

type usage struct {
	WallSeconds float64 `json:"wall_seconds"`
	CPUSeconds  float64 `json:"cpu_seconds"`
	PeakMemory  int64   `json:"peak_memory"`
}

func newResult(res *sandbox.Result) result {
	r := result{
		ExitCode: res.ExitCode, Reason: res.Reason, Stdout: string(res.Stdout), Stderr: string(res.Stderr),
		StdoutDropped: res.StdoutDropped, StderrDropped: res.StderrDropped,
		Layers: append([]sandbox.Layer{}, res.Layers...), Denials: []denial{},
		Usage: usage{res.Usage.WallTime.Seconds(), res.Usage.CPUTime.Seconds(), res.Usage.PeakMemory},
	}
	for _, d := range res.Denials {
		r.Denials = append(r.Denials, denial{d.Kind, d.Name, d.Count, inFlags(d.Detail), d.Flag})
	}
	return r
}

// report gathers what `sandbox run --json` prints.
type report struct {
	result *sandbox.Result
	review reviewed
	diff   *bytes.Buffer
}

func (r *report) print(status int, err error) error {
	var object struct {
		result
		reviewed
		Diff *string `json:"diff,omitempty"`
		// JSON text cannot hold every byte, and a patch has to be exact.
		DiffBase64 []byte `json:"diff_base64,omitempty"`
		Error      string `json:"error,omitempty"`
	}
	object.result, object.reviewed = newResult(&sandbox.Result{ExitCode: status, Reason: notStarted}), r.review
	if r.result != nil {
		object.result = newResult(r.result)
	}
	if r.diff != nil {
		if object.Diff = new(r.diff.String()); !utf8.Valid(r.diff.Bytes()) {
			object.DiffBase64 = r.diff.Bytes()
		}
	}
	if err != nil {
		object.Error = message(err)
	}
	return printJSON(object)
}

func printJSON[T any](value T) error {
	encoder := json.NewEncoder(ownStdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
