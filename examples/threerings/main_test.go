package main

import (
	"strings"
	"testing"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
)

func TestMicroVMThreeRings(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), vmtest.Config(t, firecracker.RestoreFile), &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	t.Log("\n" + out.String())
	for _, want := range []string{
		"the API got the real key", "another host is refused", "ptrace is refused",
		"denied: syscall ptrace", "denied: host other.example.com", "landlock seccomp microvm egress ebpf",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the output lacks %q", want)
		}
	}
	if strings.Contains(out.String(), key) {
		t.Error("the command saw the key")
	}
}
