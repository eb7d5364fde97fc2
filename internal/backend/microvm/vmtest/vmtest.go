// Package vmtest gives tests the bundles and settings with which to boot a microVM.
// `make test-vm` builds those bundles. Without them, a test that asks for one is
// skipped.
package vmtest

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/bundle"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// DirVar is the environment variable that names the directory which
// internal/backend/microvm/test.sh fills. It holds a bundle, the root that the
// bundle was made from, a bundle built by the released version, and a host program
// with a later protocol version.
const DirVar = "SANDBOX_TEST_VM"

// Path returns a path in the directory that DirVar names, or skips the test.
func Path(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv(DirVar)
	if dir == "" {
		testenv.Lacks(t, "kvm", "`make test-vm` runs the tests that boot a guest")
	}
	testenv.Root(t)
	return filepath.Join(dir, name)
}

// Config is the machine that most tests share, so that they share a snapshot.
// It suits a host with one emulated processor.
func Config(t testing.TB, start firecracker.Start) firecracker.Config {
	t.Helper()
	return In(Path(t, ""), start)
}

// Released is Config with the bundle that the released version built.
func Released(t testing.TB) firecracker.Config {
	t.Helper()
	c := Config(t, firecracker.RestoreFile)
	c.Bundle = Path(t, "released")
	return c
}

// In is Config for a process that is not a test.
func In(dir string, start firecracker.Start) firecracker.Config {
	return firecracker.Config{
		Bundle: filepath.Join(dir, "bundle"), CacheDir: filepath.Join(dir, "cache"),
		VCPUs: 1, Memory: 512 << 20, Start: start, Timeout: 2 * time.Minute,
	}
}

// EmptyBundle returns a bundle that passes every check and cannot boot.
func EmptyBundle(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	m := bundle.Manifest{Format: bundle.Format, Protocol: proto.Version, Arch: runtime.GOARCH, Files: map[string]bundle.File{}}
	for _, name := range bundle.Files() {
		path := filepath.Join(dir, name)
		err := errors.Join(os.WriteFile(path, nil, 0o644), os.Chmod(path, 0o644))
		if err == nil {
			m.Files[name], err = bundle.Digest(t.Context(), path)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	data, _ := json.Marshal(m)
	if err := os.WriteFile(filepath.Join(dir, bundle.ManifestFile), data, 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}
