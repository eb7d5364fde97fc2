package backend

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
)

// A limit on file size makes the kernel fail a write partway, as a full disk does.
func TestOverwriteThatFailsPartwayLeavesTheOldContent(t *testing.T) {
	name := t.TempDir() + "/f"
	var limit syscall.Rlimit
	if err := errors.Join(os.WriteFile(name, []byte("old"), 0o644), syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit)); err != nil {
		t.Fatal(err)
	}
	f, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err := errors.Join(err, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: limit.Max})); err != nil {
		t.Fatal(err)
	}
	failure := Overwrite(f, []byte(strings.Repeat("x", 2<<20)), nil)
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(name); !errors.Is(failure, syscall.EFBIG) || string(got) != "old" {
		t.Errorf("%v, and the file has %d bytes", failure, len(got))
	}
}
