package cgroup

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
)

func TestShown(t *testing.T) {
	const (
		v2       = "1 0 0:1 / TOP rw - cgroup2 cgroup2 rw\n"
		v1       = "1 0 0:1 / TOP/cpu rw - cgroup cgroup rw,cpu,cpuacct\n2 0 0:2 / TOP/memory rw - cgroup cgroup rw,memory\n3 0 0:3 / TOP/unified rw - cgroup2 cgroup2 rw\n"
		v1Groups = "3:pids:/\n2:cpu,cpuacct:/a\n1:memory:/a\n0::/\n"
	)
	for name, c := range map[string]struct {
		groups, mounts string
		files          map[string]string
		own            []place
		want           []view.Cgroup
	}{
		"no limit":                        {groups: "0::/a\n", mounts: v2, files: map[string]string{"a/memory.max": "max\n", "a/cpu.max": "max 100000\n"}},
		"a limit above the host's memory": {groups: v1Groups, mounts: v1, files: map[string]string{"memory/a/memory.limit_in_bytes": "9223372036854771712\n"}},
		"the tightest of the groups above": {
			groups: "0::/a/b\n", mounts: v2,
			files: map[string]string{"a/memory.max": "1000\n", "a/b/memory.max": "2000\n", "a/cpu.max": "300 100\n", "a/b/cpu.max": "400 200\n"},
			want: []view.Cgroup{{Path: "/sys/fs/cgroup", Source: "/a/b", Shared: true, Files: map[string]string{
				"memory.max": "1000\n", "memory.high": "max\n", "cpu.max": "400 200\n", "cgroup.controllers": "cpu memory\n",
			}}},
		},
		"v1, with controllers that share a mount": {
			groups: v1Groups, mounts: v1, own: []place{{dir: "/own", uses: []controller{memory}}},
			want: []view.Cgroup{
				{
					Path: "/sys/fs/cgroup/cpu,cpuacct", Aliases: []string{"/sys/fs/cgroup/cpu", "/sys/fs/cgroup/cpuacct"}, Source: "/cpu/a", Shared: true,
					Files: map[string]string{"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"},
				},
				{Path: "/sys/fs/cgroup/memory", Source: "/own"},
			},
		},
	} {
		top := t.TempDir()
		for file, content := range c.files {
			_ = os.MkdirAll(filepath.Dir(top+"/"+file), 0o755)
			if err := os.WriteFile(top+"/"+file, []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		var own *Group
		if c.own != nil {
			own = &Group{places: c.own}
		}
		got := inheritedIn(parseLayout(c.groups, strings.ReplaceAll(c.mounts, "TOP", strings.ReplaceAll(top, " ", `\040`))), 1<<30).shown(own)
		for i := range got {
			got[i].Source = strings.TrimPrefix(got[i].Source, top)
		}
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, c.want)
		}
	}
}
