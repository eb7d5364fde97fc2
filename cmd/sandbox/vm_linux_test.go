package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
	"github.com/sandbox/sandbox/internal/test/agentloop"
)

// userWithVM returns a user, and the flags for a microVM that suits this machine.
func userWithVM(t *testing.T) (*user, []string) {
	vm := vmtest.Config(t, firecracker.RestoreFile)
	u := newUser(t)
	u.env = append(u.env, "PATH="+os.Getenv("PATH"))
	policy := u.write(u.home+"/vm.toml", fmt.Sprintf("version = 1\n[vm]\nvcpus = %d\nmemory = \"%dM\"\ntimeout = %q\ncache_dir = %q\n",
		vm.VCPUs, vm.Memory>>20, vm.Timeout, vm.CacheDir))
	return u, []string{"--policy", policy, "--vm", vm.Bundle}
}

func TestMicroVMLoopThroughMCP(t *testing.T) {
	u, vm := userWithVM(t)
	a := u.agent(append(vm, "--workspace", agentloop.Workspace(t), "--state-dir", t.TempDir())...)
	a.follow(agentloop.Script(agentloop.Functions))
	a.call("shell", arguments{"command": "cd /tmp; x=kept"}, false, "exit code 0")
	a.call("shell", arguments{"command": "echo $x $PWD; sleep 600", "background": true}, false, "job 1")
	a.call("apply_patch", arguments{"patch": "*** Begin Patch\n*** Add File: notes/a.txt\n+needle\n*** End Patch\n"}, false, "a.txt")
	a.call("grep", arguments{"pattern": "ne+dle"}, false, "notes/a.txt:1:")
	a.call("glob", arguments{"pattern": "*.sh"}, false, "add.sh", "test.sh")
	a.call("job_output", arguments{"job": 1, "offset": 0}, false, "kept /tmp", "running as job 1")
	a.call("job_kill", arguments{"job": 1}, false, "canceled")
	must(t, a.Close())
}

func TestMicroVMRunAndApply(t *testing.T) {
	u, vm := userWithVM(t)
	u.write("in", "old\n")
	o := u.run(append(vm, "--apply", "-c", "pwd; cat in >out; probe ptrace; true")...).want(0, "ptrace")
	if !strings.HasPrefix(o.stdout, "/workspace\n") {
		t.Error(o)
	}
	u.wantFile("out", "old\n")
}
