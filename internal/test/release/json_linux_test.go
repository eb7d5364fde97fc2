package release

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testbox"
)

// leaves maps each path in a JSON document to the values found there. All the
// elements of an array share one path. An object or an array is represented by its
// opening bracket.
type leaves map[string][]json.RawMessage

func leavesOf(t *testing.T, document string) leaves {
	t.Helper()
	var value json.RawMessage
	if err := json.Unmarshal([]byte(document), &value); err != nil {
		t.Fatalf("%v in %q", err, document)
	}
	l := leaves{}
	l.add(t, "", value)
	return l
}

func (l leaves) add(t *testing.T, path string, value json.RawMessage) {
	switch value[0] {
	case '{':
		var members map[string]json.RawMessage
		must(t, json.Unmarshal(value, &members))
		for key, member := range members {
			l.add(t, path+"."+key, member)
		}
		value = value[:1]
	case '[':
		var elements []json.RawMessage
		must(t, json.Unmarshal(value, &elements))
		for _, element := range elements {
			l.add(t, path+"[]", element)
		}
		value = value[:1]
	}
	l[path] = append(l[path], value)
}

func typeOf(value json.RawMessage) string {
	switch value[0] {
	case '{', '[', 'n':
		return string(value)
	case '"':
		return "string"
	case 't', 'f':
		return "boolean"
	}
	return "number"
}

// checkJSON checks that a document has every key of the released one, with the same
// value. For the varying paths, whose values are prose or depend on the run, only
// the type must match.
func checkJSON(t *testing.T, document, released string, varying ...string) {
	t.Helper()
	got := leavesOf(t, document)
	for path, values := range leavesOf(t, released) {
		for _, want := range values {
			matches := func(value json.RawMessage) bool {
				return slices.Equal(value, want) || slices.Contains(varying, path) && typeOf(value) == typeOf(want)
			}
			if !slices.ContainsFunc(got[path], matches) {
				t.Errorf("%s: got %s, and the release gave %s", path, got[path], want)
			}
		}
	}
}

var varyingInResult = []string{".usage.wall_seconds", ".usage.cpu_seconds", ".usage.peak_memory", ".layers[]", ".denials[].detail"}

func TestJSONOutput(t *testing.T) {
	testbox.New(t)
	for name, tc := range map[string]struct {
		script  string
		varying []string
	}{
		"run":         {script: `sandbox run --json --output-limit 4 -c 'echo 12345678; echo abcdef >&2; exit 3'`},
		"run-timeout": {script: `sandbox run --json --timeout 10ms -- sleep 100`},
		"run-signal":  {script: `sandbox run --json -c 'kill -TERM $$'`},
		"run-missing": {`sandbox run --json -- no-such-program`, []string{".error"}},
		"run-denied": {`touch "$OUTSIDE/x"; sandbox run --json --explain --deny-syscall sync -- sh -c 'sync; cat "$0/x"' "$OUTSIDE"`,
			[]string{".denials[].name", ".denials[].flag[]", ".stderr"}},
		"run-apply": {script: `echo 1 >edit; echo 1 >mode; echo 1 >gone; chmod 644 *
			sandbox run --json --diff --apply -c 'umask 22; printf "\377\n" >new; echo 22 >edit; chmod +x mode; rm gone'`},
		"run-kept":    {`sandbox run --json --apply --state-dir "$OUTSIDE" -c 'umask 22; echo 1 >new; exit 1'`, []string{".patch_file"}},
		"run-save":    {`sandbox run --json --no-workspace --image "$SAVED" --ro "$BUSYBOX" --save out -- "$BUSYBOX" true`, []string{".saved"}},
		"image-list":  {`sandbox image list --json --store "$STORE"`, []string{"[].last_used"}},
		"image-prune": {`sandbox image prune --json --store "$STORE"`, []string{"[].last_used"}},
		"doctor": {`sandbox doctor --json --vm missing --cgroup-parent /missing --state-dir /proc`, []string{
			".layers[].how", ".layers[].cause", ".layers[].remedy", ".layers[].available", ".layers[].enforced",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			got := newShell(t).withImages().output(tc.script)
			checkJSON(t, got, read(t, fmt.Sprintf("testdata/json/%s.json", name)), append(tc.varying, varyingInResult...)...)
		})
	}
}
