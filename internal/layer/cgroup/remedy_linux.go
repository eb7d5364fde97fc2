package cgroup

import (
	"fmt"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/host"
)

const (
	remedySwap   = "boot with swapaccount=1, or turn swap off"
	remedyEnable = "as root, run `systemctl edit user@.service`, set `Delegate=cpu memory pids` under [Service], and log in again"

	wslSystemd = "set `systemd=true` under [boot] in /etc/wsl.conf"
	wslUnified = "set `kernelCommandLine = cgroup_no_v1=all` under [wsl2] in .wslconfig"
)

// remedyMount is for a hierarchy that is missing or read-only.
func remedyMount(f host.Facts) string {
	if f.InContainer() {
		return remedyContainer(f)
	}
	if f.Service && f.ReadOnlyCgroups {
		return "remove ProtectControlGroups= from this service's unit, and set Delegate=yes"
	}
	return "mount cgroup2 at /sys/fs/cgroup, writable"
}

// remedyDelegate is for a v2 group that is not the caller's to arrange.
func remedyDelegate(f host.Facts) string {
	run := "run under `systemd-run --user --scope -p Delegate=yes`"
	if f.UID == 0 {
		run = "run under `systemd-run --scope -p Delegate=yes`"
	}
	switch {
	case f.InContainer() && (!f.Systemd || f.ReadOnlyCgroups):
		return remedyContainer(f)
	case f.ReadOnlyCgroups:
		return remedyMount(f)
	case f.Systemd:
		return run + ", or set Delegate=yes in the program's service"
	case f.Kernel == host.WSL2:
		return wslSystemd + ", run `wsl --shutdown`, and then " + run
	}
	return fmt.Sprintf("have root make a group beneath /sys/fs/cgroup, chown it and its files to uid %d, and start the program alone in it", f.UID)
}

// remedyV1 is for a v1 group, at dir, in which the caller may not write.
func remedyV1(f host.Facts, dir string) string {
	own := fmt.Sprintf("have root make a group under %q, chown it to uid %d and name it in %s", dir, f.UID, spec.CgroupParent)
	switch {
	case f.InContainer():
		return remedyContainer(f)
	case f.Kernel == host.WSL2 && f.Systemd:
		return wslUnified + ", run `wsl --shutdown`, and then " + remedyDelegate(f)
	case f.Kernel == host.WSL2:
		return wslUnified + ", " + remedyDelegate(f)
	case f.Systemd:
		return "systemd delegates no v1 controller to users: run as root, boot with systemd.unified_cgroup_hierarchy=1, or " + own
	}
	return "run as root, or " + own
}

// remedyContainer names all that a container lacks for making groups of its own.
func remedyContainer(f host.Facts) string {
	// An engine's default filter refuses clone3, which starts a process in a v2 group.
	filtered := f.Filtered && !f.SysAdmin
	if f.Container == host.Kubernetes {
		needs := []string{"have the node's runtime make /sys/fs/cgroup writable (containerd's `cgroup_writable`)"}
		if f.UID != 0 {
			needs = append(needs, "set `runAsUser: 0`")
		}
		if filtered {
			needs = append(needs, "set `seccompProfile: {type: Unconfined}`")
		}
		return "limit the container itself with `resources.limits`, or " + host.List(needs)
	}
	var flags []string
	note := ""
	switch {
	case !f.ReadOnlyCgroups && f.UID != 0:
	case f.Container == host.Podman:
		flags = append(flags, "--security-opt unmask=/sys/fs/cgroup")
	default:
		flags, note = append(flags, "--security-opt writable-cgroups=true"), " (Docker 28 or later)"
	}
	if filtered && f.Container != host.Podman {
		flags = append(flags, "--security-opt seccomp=unconfined")
	}
	if f.UID != 0 {
		flags = append(flags, "--user 0")
	}
	return "limit the container itself with its engine's `--memory`, `--cpus` and `--pids-limit`, or start it with `" + strings.Join(flags, " ") + "`" + note
}
