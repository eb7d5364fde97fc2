//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	moby "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/tools/lab/image"
)

const hostname = "container"

// These are Docker's defaults.
var (
	defaultCapabilities = strings.Fields(`CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP
		NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE`)
	maskedPaths = strings.Fields(`/proc/asound /proc/acpi /proc/kcore /proc/keys /proc/latency_stats /proc/timer_list
		/proc/timer_stats /proc/sched_debug /proc/scsi /sys/firmware /sys/devices/virtual/powercap`)
	readOnlyPaths = strings.Fields("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger")

	defaultMounts = []specs.Mount{
		mount("proc", "/proc", "nosuid,noexec,nodev"),
		mount("tmpfs", "/dev", "nosuid,strictatime,mode=755,size=65536k"),
		mount("devpts", "/dev/pts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
		mount("sysfs", "/sys", "nosuid,noexec,nodev,ro"),
		mount("cgroup", "/sys/fs/cgroup", "nosuid,noexec,nodev,ro"),
		mount("mqueue", "/dev/mqueue", "nosuid,noexec,nodev"),
		mount("tmpfs", "/dev/shm", "nosuid,noexec,nodev,mode=1777,size=65536k"),
	}
)

// allCapabilities is in the order of the capabilities' numbers.
var allCapabilities = strings.Fields(`CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE
	NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT
	SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE
	MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE`)

func mount(kind, target, options string) specs.Mount {
	return specs.Mount{Type: kind, Source: kind, Destination: target, Options: strings.Split(options, ",")}
}

func bind(source, target, access string) specs.Mount {
	return specs.Mount{Type: "bind", Source: source, Destination: target, Options: []string{"rbind", "rprivate", access}}
}

// spec returns the container's configuration for runc.
func (o options) spec(scratch string) (*specs.Spec, error) {
	process, err := o.process()
	if err != nil {
		return nil, err
	}
	mounts, err := o.mounts(scratch)
	if err != nil {
		return nil, err
	}
	s := &specs.Spec{
		Version: "1.0.2", Hostname: hostname, Root: &specs.Root{Path: "root"}, Process: process, Mounts: mounts,
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{{Type: "mount"}, {Type: "network"}, {Type: "uts"}, {Type: "pid"}, {Type: "ipc"}},
			Sysctl:     map[string]string{"net.ipv4.ip_unprivileged_port_start": "0", "net.ipv4.ping_group_range": "0 2147483647"},
		},
	}
	filtered, masked := !o.privileged, !o.privileged
	for _, option := range o.security {
		switch option {
		case "seccomp=unconfined":
			filtered = false
		case "systempaths=unconfined":
			masked = false
		case "apparmor=unconfined":
		default:
			return nil, fmt.Errorf("--security-opt %s is not imitated", option)
		}
	}
	if masked {
		s.Linux.MaskedPaths, s.Linux.ReadonlyPaths = maskedPaths, readOnlyPaths
	}
	if filtered {
		s.Linux.Seccomp, err = moby.GetDefaultProfile(s)
	}
	return s, err
}

func (o options) process() (*specs.Process, error) {
	p := &specs.Process{
		Args: o.args, Cwd: o.workdir,
		Env:          append([]string{"PATH=" + image.Path, "HOSTNAME=" + hostname}, o.env...),
		Capabilities: &specs.LinuxCapabilities{},
	}
	if _, err := fmt.Sscanf(o.user, "%d:%d", &p.User.UID, &p.User.GID); err != nil {
		return nil, fmt.Errorf("--user %q: want UID:GID, in numbers", o.user)
	}
	for number, name := range allCapabilities {
		held, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, uintptr(number), 0, 0, 0)
		if held == 1 && (o.privileged || slices.Contains(defaultCapabilities, name)) {
			p.Capabilities.Bounding = append(p.Capabilities.Bounding, "CAP_"+name)
		}
	}
	if p.User.UID == 0 {
		p.Capabilities.Permitted, p.Capabilities.Effective = p.Capabilities.Bounding, p.Capabilities.Bounding
	}
	return p, nil
}

// mounts lists the container's mounts, and makes those sources that belong in scratch.
func (o options) mounts(scratch string) ([]specs.Mount, error) {
	mounts := slices.Clone(defaultMounts)
	for name, text := range networkFiles {
		source := filepath.Join(scratch, name)
		if err := os.WriteFile(source, []byte(text), 0o644); err != nil {
			return nil, err
		}
		mounts = append(mounts, bind(source, "/etc/"+name, "rw"))
	}
	for _, volume := range o.volumes {
		paths, readOnly := strings.CutSuffix(volume, ":ro")
		source, target, _ := strings.Cut(paths, ":")
		if !filepath.IsAbs(target) {
			return nil, fmt.Errorf("--volume %q: want SOURCE:/TARGET, with or without :ro", volume)
		}
		if !filepath.IsAbs(source) {
			var err error
			if source, err = makeVolume(scratch, source, target); err != nil {
				return nil, err
			}
		}
		access := "rw"
		if readOnly {
			access = "ro"
		}
		mounts = append(mounts, bind(source, target, access))
	}
	return mounts, nil
}
