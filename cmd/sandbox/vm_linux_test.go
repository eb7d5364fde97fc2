package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
)

func TestMicroVMRunAndApply(t *testing.T) {
	vm := vmtest.Config(t, firecracker.RestoreFile)
	u := newUser(t)
	u.env = append(u.env, "PATH="+os.Getenv("PATH"))
	policy := u.write(u.home+"/vm.toml", fmt.Sprintf("version = 1\n[vm]\nvcpus = %d\nmemory = \"%dM\"\ntimeout = %q\ncache_dir = %q\n",
		vm.VCPUs, vm.Memory>>20, vm.Timeout, vm.CacheDir))
	u.write("in", "old\n")
	o := u.run("--policy", policy, "--vm", vm.Bundle, "--apply", "-c", "pwd; cat in >out; probe ptrace; true").want(0, "ptrace")
	if !strings.HasPrefix(o.stdout, "/workspace\n") {
		t.Error(o)
	}
	u.wantFile("out", "old\n")
}
