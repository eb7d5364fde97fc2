package release

import (
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/policy"
)

// The expected policy leaves newer keys at zero, because a released file must not
// turn them on.
func TestPolicyFile(t *testing.T) {
	t.Setenv("HOME", "/home/someone")
	got, err := policy.Parse([]byte(read(t, "testdata/policy.toml")), "/project/config")
	must(t, err)
	in := func(name string) string { return filepath.Join("/project/config", name) }
	want := &policy.Policy{
		Version: 1, Env: []string{"CI=1", "TERM"}, User: "app:app", Toolchains: new(true), Explain: true,
		Without: []sandbox.Layer{"ebpf"}, Optional: []sandbox.Layer{"cgroup", "landlock"},
		Disabled: true, FromEnv: true, Pool: 2, StateDir: in("state"),
		Workspace: policy.Workspace{Path: "..", None: true, At: "/app", CopyOnWrite: true, WritableGit: true, InImage: true},
		Files: policy.Files{
			ReadOnly: []string{"/home/someone/data", "/opt/tools"}, ReadWrite: []string{in("out")}, Hidden: []string{"/project/secrets"},
		},
		Limits: policy.Limits{
			Memory: 512 << 20, CPUs: 1.5, PIDs: 256, CgroupParent: "/jobs", Disk: 2 << 30, Output: 65536,
			Timeout: policy.Duration(5 * time.Minute), Grace: policy.Duration(1500 * time.Millisecond),
		},
		Network: policy.Network{
			Host: true, Allow: []string{"*.example.com", "example.org:22"}, Presets: []string{"pypi"}, Deny: []string{"ads.example.com"},
			AllowAddrs: []string{"10.0.0.0/8"}, HostPorts: []int{5432}, Resolve: map[string]string{"db.example.com": "10.1.2.3"},
			UpstreamCA: []string{in("ca.pem")}, Proxy: "direct",
			Requests: []policy.RequestRule{{Host: "api.example.com", Methods: []string{"DELETE"}, Paths: []string{"/v1/*"}, Deny: true}},
			Secrets:  []policy.Secret{{Env: "API_KEY", Hosts: []string{"api.example.com"}, Headers: []string{"Authorization"}}},
		},
		Image:   policy.Image{Ref: "debian:13", Platform: "linux/arm64", Pull: "never", Store: in("images"), MaxSize: 10 << 30, MaxEntries: 100_000},
		Seccomp: policy.Seccomp{Profile: in("profile.json"), Allow: []string{"ptrace"}, Deny: []string{"mknodat"}, Libseccomp: true},
		Landlock: policy.Landlock{
			ReadOnly: []string{"/proc"}, ReadWrite: []string{in("scratch")}, ConnectTCP: []uint16{443}, BindTCP: []uint16{0, 8080}, MinABI: 4,
		},
		Namespaces: policy.Namespaces{Hostname: "builder", TempSize: 1 << 30},
		VM: policy.VM{
			Bundle: in("vm"), VCPUs: 4, Memory: 4 << 30, Start: "uffd", Timeout: policy.Duration(time.Minute),
			Firecracker: in("bin/firecracker"), Jailer: "jailer", CacheDir: "/home/someone/snapshots",
		},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
