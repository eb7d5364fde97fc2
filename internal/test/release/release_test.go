package release

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(data)
}

// Package surface checks the code against api.txt. This test checks api.txt against
// the released copy, so that a name cannot be removed from both.
func TestAPI(t *testing.T) {
	present := slices.Collect(strings.Lines(read(t, "../../../api.txt")))
	for line := range strings.Lines(read(t, "testdata/api.txt")) {
		if !slices.Contains(present, line) {
			t.Errorf("api.txt has lost %q", line)
		}
	}
}
