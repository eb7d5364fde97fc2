package main

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"slices"
	"unicode/utf8"

	"github.com/sandbox/sandbox"
)

// notStarted is the reason that --json gives for a command that never ran.
const notStarted sandbox.Reason = "not_started"

// report gathers what `sandbox run --json` prints.
type report struct {
	result *sandbox.Result
	review reviewOutcome
	diff   *bytes.Buffer
}

// additions are the keys that `sandbox run --json` prints after those of the result.
type additions struct {
	reviewOutcome
	Diff *string `json:"diff,omitempty"`
	// DiffBase64 repeats a patch that is not valid UTF-8, which Diff cannot hold exactly.
	DiffBase64 []byte `json:"diff_base64,omitempty"`
	Error      string `json:"error,omitempty"`
}

func (r *report) print(status int, err error) error {
	result := sandbox.Result{ExitCode: status, Reason: notStarted}
	if r.result != nil {
		result = forJSON(*r.result)
	}
	return printMerged(result, r.additions(err))
}

func (r *report) additions(err error) additions {
	more := additions{reviewOutcome: r.review}
	if r.diff != nil {
		more.Diff = new(r.diff.String())
		if !utf8.Valid(r.diff.Bytes()) {
			more.DiffBase64 = r.diff.Bytes()
		}
	}
	if err != nil {
		more.Error = message(err)
	}
	return more
}

// deliverWorkspace carries out --diff and --apply. The patch goes to standard output or,
// with asJSON, into the report.
func (r *report) deliverWorkspace(ctx context.Context, d *delivery, obstacle string, asJSON bool) error {
	if !d.diff && !d.apply {
		return nil
	}
	if !asJSON || !d.diff {
		return d.workspace(ctx, obstacle, reviewable(os.Stdout))
	}
	patch := new(bytes.Buffer)
	err := d.workspace(ctx, obstacle, patch)
	if d.printed { // otherwise the patch is incomplete, and may still be being written
		r.diff = patch
	}
	return err
}

// forJSON drops what a Result's JSON holds only for Go programs: each denial's
// Go source, and a second, Base64 copy of output that is not UTF-8.
func forJSON(res sandbox.Result) sandbox.Result {
	res.Stdout, res.Stderr = toUTF8(res.Stdout), toUTF8(res.Stderr)
	res.Denials = slices.Clone(res.Denials)
	for i := range res.Denials {
		res.Denials[i].Option = ""
	}
	return res
}

// toUTF8 replaces each invalid byte with U+FFFD, as encoding/json does.
func toUTF8(output []byte) []byte {
	if utf8.Valid(output) {
		return output
	}
	return bytes.Map(func(r rune) rune { return r }, output)
}

func printJSON[T any](value T) error {
	data, err := encodeJSON(value)
	if err != nil {
		return err
	}
	_, err = ownStdout.Write(append(data, '\n'))
	return err
}

// printMerged prints one JSON object with the keys of first and then those of
// second. first must have at least one. A struct that embedded both would not do:
// it would inherit the MarshalJSON of a Result or Report, and lose the other keys.
func printMerged[A, B any](first A, second B) error {
	object, err := encodeJSON(first)
	if err != nil {
		return err
	}
	rest, err := encodeJSON(second)
	if err != nil {
		return err
	}
	if len(rest) > len("{}") {
		object[len(object)-1] = ','
		object = append(object, rest[1:]...)
	}
	_, err = ownStdout.Write(append(object, '\n'))
	return err
}

// encodeJSON is json.Marshal without the escaping of "<", ">" and "&".
func encodeJSON[T any](value T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
