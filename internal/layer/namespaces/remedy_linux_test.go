package namespaces

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/apparmor"
	"github.com/sandbox/sandbox/internal/sys/host"
)

func TestDiagnose(t *testing.T) {
	const (
		seccomp  = "--security-opt seccomp=unconfined "
		profile  = "--security-opt apparmor=unconfined "
		unmask   = "--security-opt systempaths=unconfined"
		toFlags  = "` to the container's flags"
		enforced = "docker-default"
	)
	var (
		clone, hostname = refusal{atStart, unix.EPERM}, refusal{atSetUp, unix.EPERM}
		mount, proc     = refusal{atSetUp, unix.EACCES}, refusal{atProc, unix.EPERM}
		install         = "run `" + apparmor.Unattached().Install() + "`"
	)
	for name, c := range map[string]struct {
		facts host.Facts
		how   refusal
		// The cause must mention exactly these of the words below.
		blames, remedy string
	}{
		"default Docker": {
			host.Facts{Container: host.Docker, Filtered: true, AppArmor: enforced, MaskedProc: true}, clone,
			"Docker seccomp AppArmor /proc", "add `" + seccomp + profile + unmask + toFlags,
		},
		"Docker without AppArmor": {
			host.Facts{Container: host.Docker, Filtered: true, MaskedProc: true}, clone, "Docker seccomp /proc", "add `" + seccomp + unmask + toFlags,
		},
		"Docker without its filter": {
			host.Facts{Container: host.Docker, AppArmor: enforced, MaskedProc: true}, mount, "Docker AppArmor /proc", "add `" + profile + unmask + toFlags,
		},
		"Docker with CAP_SYS_ADMIN": {
			host.Facts{Container: host.Docker, SysAdmin: true, Filtered: true, AppArmor: enforced, MaskedProc: true}, mount,
			"Docker seccomp AppArmor /proc", "add `" + seccomp + profile + unmask + toFlags,
		},
		"Docker with profiles of its own that allow it": {
			host.Facts{Container: host.Docker, Filtered: true, AppArmor: "own", AppArmorRestricts: true, MaskedProc: true}, proc, "Docker /proc", "add `" + unmask + toFlags,
		},
		"default Docker on Ubuntu": {
			host.Facts{Container: host.Docker, Filtered: true, AppArmor: enforced, AppArmorRestricts: true, MaskedProc: true}, clone,
			"Docker seccomp AppArmor /proc restricts",
			install + " on the container's host, then add `" + seccomp + "--security-opt apparmor=sandbox-userns " + unmask + toFlags,
		},
		"Docker on Ubuntu with the three flags": {
			host.Facts{Container: host.Docker, AppArmorRestricts: true}, hostname, "AppArmor restricts",
			install + " on the container's host, then add `--security-opt apparmor=sandbox-userns" + toFlags,
		},
		"Docker on a host without user namespaces": {
			host.Facts{Container: host.Docker, NoUserNamespaces: true, MaskedProc: true}, refusal{atStart, unix.ENOSPC}, "Docker /proc off",
			"run `sysctl -w user.max_user_namespaces=65536` on the container's host, then add `" + unmask + toFlags,
		},
		"Podman": {
			host.Facts{Container: host.Podman, Filtered: true, SELinux: true, MaskedProc: true}, hostname, "Podman seccomp SELinux /proc",
			"add `" + seccomp + "--security-opt label=disable --security-opt unmask=ALL" + toFlags,
		},
		"an unchanged pod": {
			host.Facts{Container: host.Kubernetes, AppArmor: "cri-containerd.apparmor.d", MaskedProc: true}, mount, "pod AppArmor /proc",
			"set `securityContext: {procMount: Unmasked, appArmorProfile: {type: Unconfined}}` on the container and `hostUsers: false` on the pod",
		},
		"a pod with RuntimeDefault and its own users": {
			host.Facts{Container: host.Kubernetes, Filtered: true, UserNamespace: true, MaskedProc: true}, clone, "pod seccomp /proc",
			"set `securityContext: {procMount: Unmasked, seccompProfile: {type: Unconfined}}` on the container",
		},
		"a pod on Ubuntu": {
			host.Facts{Container: host.Kubernetes, AppArmorRestricts: true}, hostname, "AppArmor restricts",
			install + " on the node, then set `securityContext: {appArmorProfile: {type: Localhost, localhostProfile: sandbox-userns}}` on the container",
		},
		"Ubuntu": {
			host.Facts{AppArmorRestricts: true, Program: "/opt/a b"}, hostname, "AppArmor restricts",
			"give this program a profile with `" + apparmor.For("/opt/a b").Install() + "`",
		},
		"go test on Ubuntu": {
			host.Facts{AppArmorRestricts: true, Program: "/tmp/go-build123/b001/x.test"}, hostname, "AppArmor restricts",
			install + " once, and put `aa-exec -p sandbox-userns --` in front of the go command",
		},
		"Ubuntu under WSL 2's own filter": {
			host.Facts{Kernel: host.WSL2, Filtered: true, NoUnprivileged: true}, clone, "off", "run `sysctl -w kernel.unprivileged_userns_clone=1`",
		},
		"an old WSL 2": {host.Facts{Kernel: host.WSL2, Release: "5.10.16.3-microsoft-standard-WSL2"}, hostname, "WSL", "run `wsl --update` in Windows"},
		"a hardened service": {
			host.Facts{Systemd: true, Service: true, Filtered: true}, clone, "seccomp", "remove RestrictNamespaces=, ProtectHostname= and SystemCallFilter= from its unit",
		},
		"a chroot": {host.Facts{Chroot: true}, clone, "chroot", "run from a real root file system"},
		"a /proc that nothing masks": {
			host.Facts{Container: host.Docker}, proc, "", "look in the kernel's log on the container's host for a security module that refuses this",
		},
	} {
		why, remedy := diagnose(c.facts, c.how)
		if remedy != c.remedy {
			t.Errorf("%s:\n got %s\nwant %s", name, remedy, c.remedy)
		}
		for word := range strings.FieldsSeq("Docker Podman pod WSL seccomp AppArmor SELinux /proc restricts off chroot") {
			if strings.Contains(why, word) != strings.Contains(c.blames, word) {
				t.Errorf("%s: the cause is %q, and should blame exactly %q", name, why, c.blames)
			}
		}
	}
}
