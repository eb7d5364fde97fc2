package host

import (
	"io/fs"
	"maps"
	"testing"
	"testing/fstest"

	"github.com/sandbox/sandbox/internal/sys/kernel"
)

type files map[string]string

func (f files) with(more files) files {
	all := maps.Clone(f)
	maps.Copy(all, more)
	return all
}

func TestFacts(t *testing.T) {
	const (
		mountinfo = "proc/self/mountinfo"
		pids      = "proc/self/ns/pid"
		label     = "proc/self/attr/apparmor/current"
		restrict  = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"

		disk    = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:4 / /proc rw,noatime - proc proc rw\n3 2 0:5 / /proc/sys/fs/binfmt_misc rw shared:1 - autofs systemd-1 rw\n"
		overlay = "1 0 0:9 / / rw - overlay overlay rw\n2 1 0:4 / /proc rw - proc proc rw\n"
		masks   = "3 2 0:4 /sys /proc/sys ro - proc proc rw\n4 1 0:6 / /sys/fs/cgroup ro,nosuid - cgroup2 cgroup rw\n"
	)
	machine := files{mountinfo: disk, pids: firstPIDNamespace, "proc/self/uid_map": "  0  0 4294967295\n"}
	ubuntu := machine.with(files{restrict: "1\n", label: "unconfined\n"})
	container := machine.with(files{mountinfo: overlay + masks, pids: "pid:[4026532200]"})
	for name, c := range map[string]struct {
		files    files
		kernel   kernel.Name
		sysAdmin bool
		want     Facts
	}{
		"a machine":                    {files: machine},
		"a machine made from an image": {files: machine.with(files{".dockerenv": ""})},
		"a chroot":                     {files: machine.with(files{mountinfo: "2 1 0:4 / /proc rw - proc proc rw\n"}), want: Facts{Chroot: true}},
		"a hardened service": {
			files: machine.with(files{mountinfo: disk + masks, "run/systemd/system": "", "proc/self/cgroup": "0::/system.slice/a.service\n"}),
			want:  Facts{Systemd: true, Service: true, MaskedProc: true, ReadOnlyCgroups: true},
		},
		"Ubuntu":                      {files: ubuntu, want: Facts{AppArmorRestricts: true}},
		"Ubuntu's root":               {files: ubuntu, sysAdmin: true, want: Facts{SysAdmin: true}},
		"Ubuntu, with the profile":    {files: ubuntu.with(files{label: "sandbox-userns (unconfined)\n"})},
		"under Ubuntu's own profile":  {files: machine.with(files{label: "unprivileged_userns (enforce)\n"}), want: Facts{AppArmorRestricts: true}},
		"a profile that only watches": {files: machine.with(files{label: "tool (complain)\n"})},
		"Docker on Ubuntu": {
			files: container.with(files{".dockerenv": "", restrict: "1\n", label: "docker-default (enforce)\n"}),
			want:  Facts{Container: Docker, MaskedProc: true, ReadOnlyCgroups: true, AppArmor: "docker-default", AppArmorRestricts: true},
		},
		"Docker with --pid=host, unmasked": {files: machine.with(files{".dockerenv": "", mountinfo: overlay}), want: Facts{Container: Docker}},
		"a pod that Docker runs": {
			files: container.with(files{".dockerenv": "", mountinfo: overlay + "5 1 8:1 /x /dev/termination-log rw - ext4 /dev/sda1 rw\n"}),
			want:  Facts{Container: Kubernetes},
		},
		"rootless Podman": {
			files: container.with(files{
				"run/.containerenv": "", "proc/self/uid_map": "0 1000 1\n1 100000 65536\n", "proc/self/attr/current": "system_u:system_r:container_t:s0:c1,c2\x00",
			}),
			want: Facts{Container: Podman, MaskedProc: true, ReadOnlyCgroups: true, UserNamespace: true, SELinux: true},
		},
		"an image's build": {files: container, want: Facts{Container: OtherContainer, MaskedProc: true, ReadOnlyCgroups: true}},
		"gVisor":           {files: machine.with(files{"proc/sentry-meminfo": ""}), want: Facts{Kernel: GVisor}},
		"WSL 1":            {files: machine, kernel: kernel.Name{Release: "4.4.0-19041-Microsoft"}, want: Facts{Kernel: WSL1}},
		"WSL 2, from an image": {
			files:  machine.with(files{pids: "pid:[4026532200]", ".dockerenv": ""}),
			kernel: kernel.Name{Release: "6.6.87.2-microsoft-standard-WSL2"}, want: Facts{Kernel: WSL2},
		},
	} {
		root := fstest.MapFS{}
		for name, text := range c.files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		root[pids].Mode = fs.ModeSymlink
		c.want.Release = c.kernel.Release
		if got := (process{root: root, getenv: func(string) string { return "" }, kernel: c.kernel, sysAdmin: c.sysAdmin}).facts(); got != c.want {
			t.Errorf("%s:\n got %#v\nwant %#v", name, got, c.want)
		}
	}
}
