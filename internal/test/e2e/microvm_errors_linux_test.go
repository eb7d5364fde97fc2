package e2e

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// These tests need no Firecracker.

// fakeVM returns a configuration with fake firecracker and jailer programs that
// claim the given version. The jailer runs script.
func fakeVM(t *testing.T, version, script string) firecracker.Config {
	dir := makeTree(t, map[string]string{
		"firecracker": "#!/bin/sh\necho Firecracker v" + version,
		"jailer":      "#!/bin/sh\ntest $1 = --version && exec echo Jailer v" + version + "\n" + script,
	})
	return firecracker.Config{
		Bundle: vmtest.EmptyBundle(t), Firecracker: dir + "/firecracker", Jailer: dir + "/jailer", CacheDir: dir + "/cache",
	}
}

func TestMicroVMConflicts(t *testing.T) {
	vm := sandbox.WithMicroVM(firecracker.Config{Bundle: "unused"})
	for want, opts := range map[string][]sandbox.Option{
		"WithReadWrite":        {sandbox.WithReadWrite(t.TempDir())},
		"host's network":       {sandbox.WithHostNetwork()},
		"overlay":              {sandbox.Without(sandbox.Overlay)},
		"only with Landlock":   {sandbox.Without(sandbox.Namespaces)},
		"cannot bind":          {firstRingOff, sandbox.WithUser("nobody")},
		"does not fit":         {sandbox.WithCgroup(cgroup.Limits{Memory: 4 << 30})},
		"needs the eBPF layer": {sandbox.WithEgressPolicy(egress.Policy{}), sandbox.Without(sandbox.EBPF)},
		"has its own /dev":     {sandbox.WithReadOnly(os.DevNull)},
	} {
		if _, err := sandbox.New(append(opts, vm)...); !errors.Is(err, sandbox.ErrConflict) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMicroVMBadConfig(t *testing.T) {
	for want, vm := range map[string]firecracker.Config{
		"no Bundle":        {},
		"33 VCPUs":         {Bundle: "b", VCPUs: 33},
		"512 bytes":        {Bundle: "b", Memory: 512},
		`Start "warm"`:     {Bundle: "b", Start: "warm"},
		"Timeout of 30ns":  {Bundle: "b", Timeout: 30},
		"sandbox vm build": {Bundle: t.TempDir()},
	} {
		// Optional covers what the host lacks. It never covers a bad configuration.
		_, err := sandbox.New(sandbox.WithMicroVM(vm), sandbox.Optional(sandbox.MicroVM))
		if err == nil || errors.Is(err, sandbox.ErrUnsupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMicroVMHostLacksSomething(t *testing.T) {
	missing, mixed := fakeVM(t, "1.16.1", ""), fakeVM(t, "1.17.0", "")
	missing.Firecracker, mixed.Jailer = "/no/such/firecracker", missing.Jailer
	for want, vm := range map[string]firecracker.Config{
		"cannot find firecracker": missing, "1.9.9, which is too old": fakeVM(t, "1.9.9", ""), "jailer is version 1.16.1": mixed,
	} {
		if os.Geteuid() != 0 {
			want = "needs root"
		}
		_, err := sandbox.New(sandbox.WithMicroVM(vm))
		_ = wantUnsupported(t, err, sandbox.MicroVM, want)
		report, err := sandbox.Probe(t.Context(), sandbox.WithMicroVM(vm))
		if l := report.Layer(sandbox.MicroVM); err != nil || l.Enforced || !strings.Contains(l.Cause, want) || l.Remedy == "" {
			t.Errorf("probe: %+v, %v", l, err)
		}
	}
}

func TestMicroVMOptionalStaysADryRun(t *testing.T) {
	dir := makeTree(t, nil)
	sb := newSandbox(t, sandbox.WithMicroVM(fakeVM(t, "1.0.0", "")), sandbox.Optional(sandbox.MicroVM), sandbox.WithWorkspace(dir))
	res := runScript(t, sb, `echo x >new`)
	if res.ExitCode != 0 || slices.Contains(res.Layers, sandbox.MicroVM) || sb.Report().Layer(sandbox.MicroVM).Cause == "" || hostFile(dir+"/new") != "" {
		t.Errorf("%+v\n%s", res, sb.Report())
	}
}

func TestMicroVMFailedBootLeavesNothing(t *testing.T) {
	testenv.Slow(t)
	testenv.Root(t)
	if _, err := os.Stat("/dev/kvm"); err != nil {
		testenv.Lacks(t, "kvm", err.Error())
	}
	testenv.Program(t, "mkfs.ext4")
	mark := marker()
	for _, c := range []struct {
		script  string
		timeout time.Duration
		want    []string
	}{
		{`printf 'last \033[2Jwords\n'; exit 3`, patience, []string{"ended with status 3", "last ?[2Jwords"}},
		{`exec yes ` + mark, 3 * time.Second, []string{"no answer within 3s", mark}},
	} {
		vm, state := fakeVM(t, "1.16.1", c.script), t.TempDir()
		vm.Timeout = c.timeout
		_, err := sandbox.New(sandbox.WithMicroVM(vm), sandbox.WithStateDir(state))
		for _, want := range c.want {
			_ = wantUnsupported(t, err, sandbox.MicroVM, want)
		}
		if size := len(err.Error()); size > 4<<10 {
			t.Errorf("the message has %d bytes", size)
		}
		inState, _ := os.ReadDir(state)
		inCache, _ := os.ReadDir(vm.CacheDir + "/v1")
		if left := hostProcesses(mark); len(left)+len(inState)+len(inCache) > 0 {
			t.Errorf("left behind: %v %v %v", left, inState, inCache)
		}
	}
}
