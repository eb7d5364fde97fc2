package lockdir

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	if !slices.Equal(names, want) {
		t.Errorf("the directory holds %q, want %q", names, want)
	}
}

func TestSweepRemovesOnlyOrphans(t *testing.T) {
	base := t.TempDir()
	for _, name := range []string{"live", "dead", "kept", "foreign"} {
		dir := filepath.Join(base, name)
		must(t, Make(dir))
		if name != "live" { // as the death of its process does
			release, _ := held.LoadAndDelete(dir)
			release.(func())()
		}
	}
	readOnly := filepath.Join(base, "dead", "cache")
	must(t, os.MkdirAll(filepath.Join(readOnly, "module"), 0o700))
	must(t, os.Chmod(readOnly, 0))
	must(t, Keep(filepath.Join(base, "kept")))

	Sweep(base, func(name string) bool { return name != "foreign" })
	wantNames(t, base, "foreign", "foreign.lock", "kept", "live", "live.lock")
	must(t, Remove(filepath.Join(base, "live")))
	wantNames(t, base, "foreign", "foreign.lock", "kept")
}

func TestLockExcludes(t *testing.T) {
	dir := t.TempDir()
	release, err := WaitDir(t.Context(), dir)
	must(t, err)
	if _, err := TryDir(dir, false); !errors.Is(err, ErrLocked) {
		t.Errorf("a second holder: %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := WaitDir(ended, dir); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled wait: %v", err)
	}
	release()
	for range 2 {
		release, err := TryDir(dir, false)
		must(t, err)
		defer release()
	}
	if _, err := TryDir(dir, true); !errors.Is(err, ErrLocked) {
		t.Errorf("an exclusive lock beside shared ones: %v", err)
	}
	wantNames(t, dir)
}
