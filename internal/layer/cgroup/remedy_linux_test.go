package cgroup

import (
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/sys/host"
)

func TestRemedySpeaksOfTheHostThatItIsOn(t *testing.T) {
	v1 := func(f host.Facts) string { return remedyV1(f, "/sys/fs/cgroup/memory") }
	for name, c := range map[string]struct {
		facts       host.Facts
		want, never string
	}{
		"a user in Docker": {
			host.Facts{Container: host.Docker, UID: 1000, ReadOnlyCgroups: true, Filtered: true},
			"`--security-opt writable-cgroups=true --security-opt seccomp=unconfined --user 0`", "systemd",
		},
		"root in Docker":       {host.Facts{Container: host.Docker, ReadOnlyCgroups: true}, "`--security-opt writable-cgroups=true`", "systemd"},
		"a privileged user":    {host.Facts{Container: host.Docker, UID: 1000}, "`--user 0`", "systemd"},
		"Podman":               {host.Facts{Container: host.Podman, ReadOnlyCgroups: true, Filtered: true}, "`--security-opt unmask=/sys/fs/cgroup`", "Docker"},
		"a pod":                {host.Facts{Container: host.Kubernetes, UID: 1000, ReadOnlyCgroups: true}, "resources.limits", "--"},
		"WSL, without systemd": {host.Facts{Kernel: host.WSL2, UID: 1000}, "/etc/wsl.conf", "unified_cgroup_hierarchy"},
		"another init":         {host.Facts{UID: 1000}, "uid 1000", "systemd"},
		"systemd":              {host.Facts{UID: 1000, Systemd: true}, "systemd", "container"},
	} {
		remedies := []string{remedyDelegate(c.facts), v1(c.facts)}
		if c.facts.InContainer() {
			remedies = append(remedies, remedyMount(c.facts))
		}
		for _, got := range remedies {
			if !strings.Contains(got, c.want) || strings.Contains(got, c.never) {
				t.Errorf("%s: got %q, want %q and not %q", name, got, c.want, c.never)
			}
		}
	}
}
