package view

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
)

// A look that cannot read a file for lack of descriptors must not take it to be free of credentials.
func TestShortageNeverDropsAMask(t *testing.T) {
	dir := t.TempDir()
	config := "[remote \"a\"]\nurl = https://me:secret@a.test/\n"
	if err := errors.Join(os.Mkdir(dir+"/.git", 0o755), os.WriteFile(dir+"/.git/config", []byte(config), 0o644)); err != nil {
		t.Fatal(err)
	}
	p := New(Config{Spec: &spec.Spec{Grants: []spec.Grant{{Path: dir, Access: spec.ReadWrite}}}, Mounts: true})
	time.Sleep(50 * time.Millisecond) // a trail of files that have just changed never holds
	if v, _, err := p.LookWithTrail(); err != nil || len(v.Masked) != 1 {
		t.Fatalf("with descriptors: %+v, %v", v, err)
	}

	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	_, trail, err := p.LookWithTrail()
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	if !errors.Is(err, unix.EMFILE) || trail.Holds() {
		t.Errorf("without descriptors: the error is %v, and the trail holds: %t", err, trail.Holds())
	}
}
