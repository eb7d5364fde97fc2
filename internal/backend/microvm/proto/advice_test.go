package proto

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

func TestGuestsAdviceIsWordedByTheHost(t *testing.T) {
	const call, limit, path = spec.DeniedSyscall, spec.DeniedLimit, spec.DeniedPath
	for _, c := range []struct {
		kind                     spec.DenialKind
		name, option, flag, want string
	}{
		// As the first release's guest words it.
		{call, "ptrace", `sandbox.WithSeccomp(seccomp.Default().Allow("ptrace"))`, "--allow-syscall ptrace", `sandbox.AllowSyscalls("ptrace")`},
		{call, "bpf", `sandbox.WithSeccomp(profile.Allow("bpf"))`, "--allow-syscall bpf", `sandbox.AllowSyscalls("bpf")`},
		{limit, "memory", "sandbox.WithCgroup(cgroup.Limits{Memory: 64 << 20})", "--memory 64M", "sandbox.RaiseLimits(cgroup.Limits{Memory: 64 << 20})"},
		{limit, "pids", "sandbox.WithCgroup(cgroup.Limits{PIDs: 16})", "--pids 16", "sandbox.RaiseLimits(cgroup.Limits{PIDs: 16})"},
		{limit, "disk", "sandbox.WithDiskLimit(8 << 20)", "--disk 8M", "sandbox.WithDiskLimit(8 << 20)"},
		{limit, "disk", "sandbox.WithNamespaces(namespaces.TempSize(4 << 20))", "", "sandbox.WithNamespaces(namespaces.TempSize(4 << 20))"},
		{limit, "memory", "sandbox.WithCgroup(cgroup.Limits{Memory: 0 << 20})", "--memory 0M", ""},
		{path, "/data", `sandbox.WithReadWrite("/data")`, "--rw /data", ""},
		{call, "socket", "", "", ""},
		// As today's does.
		{limit, "pids", "sandbox.RaiseLimits(cgroup.Limits{PIDs: 16})", "--pids 16", "sandbox.RaiseLimits(cgroup.Limits{PIDs: 16})"},
		{call, "socket", "x", "--allow-syscall socket:inet:icmp", `sandbox.AllowSyscalls("socket:inet:icmp")`},
		{call, "clone", "x", "--allow-syscall @nesting", `sandbox.AllowSyscalls("@nesting")`},
		{call, "keyctl", "x", "--allow-syscall add_key,keyctl,request_key", `sandbox.AllowSyscalls("add_key", "keyctl", "request_key")`},
		// A hostile one.
		{call, "ptrace", "x", "--allow-syscall @nesting", ""},
		{call, "socket", "x", "--allow-syscall socket:alg,ptrace", ""},
		{call, "ptrace", "sandbox.Disabled()", "--disabled", ""},
		{call, "ptrace,bpf", "x", "--allow-syscall ptrace,bpf", ""},
		{limit, "memory", "64", "--memory 64M --disabled", ""},
		{limit, "memory", "sandbox.RaiseLimits(cgroup.Limits{Memory: 9999 << 20})", "--memory 9999M", ""},
		{path, "/home", `sandbox.WithReadOnly("/home")`, "--ro /home", ""},
	} {
		sent := denial{Kind: c.kind, Name: c.name, Option: c.option, Flag: strings.Fields(c.flag)}
		guest := scripted(ok, message(reply{Status: &exitStatus{Exited: true, Denials: []denial{sent}}}))
		guest.policy = spec.Spec{
			Limits: cgroup.Limits{Memory: 32 << 20, PIDs: 8}, DiskLimit: 4 << 20, Namespaces: spec.NamespaceSettings{TempSize: 2 << 20},
		}
		p, err := guest.Start(context.Background(), backend.Command{Stdout: io.Discard})
		if err != nil {
			t.Fatal(err)
		}
		status, err := p.Wait()
		guest.Close()
		if err != nil || len(status.Denials) != 1 {
			t.Fatalf("%+v: got %+v, %v", sent, status, err)
		}
		wantFlag := c.flag
		if c.want == "" {
			wantFlag = ""
		}
		if got := status.Denials[0].Advice; got.Go() != c.want || strings.Join(got.Flag(), " ") != wantFlag {
			t.Errorf("%+v: got %q and %q, want %q", sent, got.Go(), got.Flag(), c.want)
		}
	}
}
