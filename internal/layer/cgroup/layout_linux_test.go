package cgroup

import "testing"

func TestLayoutFindsTheCallersDirectory(t *testing.T) {
	const (
		v2     = "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
		hybrid = "36 27 0:32 / /sys/fs/cgroup rw - tmpfs tmpfs rw,mode=755\n" +
			"37 36 0:33 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n" +
			"38 36 0:34 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n" +
			"39 36 0:35 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
	)
	for _, c := range []struct {
		name, groups, mounts string
		of                   controller
		want                 string
	}{
		{"v2", "0::/user.slice/a:b.scope\n", v2, memory, "/sys/fs/cgroup/user.slice/a:b.scope"},
		{"v2 in a cgroup namespace", "0::/\n", v2, memory, "/sys/fs/cgroup"},
		{"v2 after the move", "0::/job/" + callerLeaf + "\n", v2, pids, "/sys/fs/cgroup/job"},
		{"outside the cgroup namespace", "0::/../other\n", v2, pids, ""},
		{"not mounted", "0::/\n", "", pids, ""},
		{"v1, mounted with another", "3:cpuset:/x\n2:cpu,cpuacct:/y\n0::/z\n", hybrid, cpu, "/sys/fs/cgroup/cpu,cpuacct/y"},
		{"hybrid, left to v2", "2:cpu,cpuacct:/y\n0::/z\n", hybrid, pids, "/sys/fs/cgroup/unified/z"},
		{"v1 in a container", "4:memory:/docker/1/sub\n", "9 8 0:3 /docker/1 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n", memory, "/sys/fs/cgroup/memory/sub"},
		{"a mount of a namesake", "4:memory:/docker/12\n", "9 8 0:3 /docker/1 /m ro - cgroup cgroup rw,memory\n", memory, ""},
		{"escapes", "0::/a b/c\n", `9 8 0:3 /a\040b /my\040groups\134 rw - cgroup2 none rw` + "\n", cpu, `/my groups\/c`},
		{"a covered mount", "0::/job\n", v2 + "40 35 0:30 /job /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n", cpu, "/sys/fs/cgroup"},
	} {
		h := parseLayout(c.groups, c.mounts).holder(c.of)
		if got, _ := h.directory(h.home()); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
