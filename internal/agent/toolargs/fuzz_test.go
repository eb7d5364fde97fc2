package toolargs

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
)

// Arguments that pass have exactly the schema's names, and the values that were sent. A
// refusal is short, and says how to call again.
func FuzzDecode(f *testing.F) {
	type arguments struct {
		Path string   `json:"path"`
		Line int      `json:"line,omitempty"`
		Args []string `json:"args,omitempty"`
	}
	for _, seed := range []string{`{"path":"a","line":1e1,"args":["b"]}`, `{"path":"a","line":null}`, `{"path":null}`, `{"path":"a","Path":"b"}`, `{"path":"a","line":1.5}`, `[`, ``} {
		f.Add([]byte(seed))
	}
	schema := Schema[arguments]()
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := Decode[arguments]("tool", schema, data)
		if err != nil {
			if text := err.Error(); len(text) > 1000 || !strings.HasSuffix(text, summary(schema)) {
				t.Errorf("the refusal is %q", text)
			}
			return
		}
		var given map[string]json.RawMessage
		var path *string
		if json.Unmarshal(data, &given) != nil || json.Unmarshal(given["path"], &path) != nil || path == nil || *path != got.Path {
			t.Errorf("%s gave the path %q", data, got.Path)
		}
		var line float64
		_ = json.Unmarshal(given["line"], &line) // it may be missing
		if line != math.Trunc(line) || line != float64(got.Line) {
			t.Errorf("%s gave the line %d", data, got.Line)
		}
		for name := range given {
			if name != "path" && name != "line" && name != "args" {
				t.Errorf("%q passed", name)
			}
		}
	})
}
