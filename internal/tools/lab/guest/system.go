//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

const (
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	cgroupRoot = "/sys/fs/cgroup"
	nobody     = 65534
)

// setUp does the work of a distribution's init, and then applies the job's settings.
func setUp(j job.Job) error {
	if err := os.Setenv("PATH", systemPath); err != nil {
		return err
	}
	if !j.Systemd {
		if err := errors.Join(mountAll(), loopbackUp(), unix.Sethostname([]byte("lab"))); err != nil {
			return err
		}
	}
	commands := [][]string{{"modprobe", "-a", "overlay", "tun", "veth"}, {"mkswap", "-q", "/dev/vdd"}, {"swapon", "/dev/vdd"}}
	devices := []string{"/dev/net/tun"}
	if j.KVM {
		commands, devices = append(commands, []string{"modprobe", "kvm_amd"}), append(devices, "/dev/kvm")
	}
	for _, f := range j.Files {
		commands = append(commands, []string{"mkdir", "-p", filepath.Dir(f.To)}, []string{"cp", "-aT", f.From, f.To})
	}
	for _, setting := range j.Sysctls {
		commands = append(commands, []string{"sysctl", "-w", setting})
	}
	for _, args := range commands {
		if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, out)
		}
	}
	errs := []error{
		os.Chown("/home/nobody", nobody, nobody),
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1024, Max: 524288}),
		os.WriteFile(cgroupRoot+"/cgroup.subtree_control", []byte("+cpu +cpuset +memory +pids"), 0),
	}
	for _, device := range devices {
		errs = append(errs, os.Chmod(device, 0o666))
	}
	return errors.Join(errs...)
}

func mountAll() error {
	for _, m := range []struct{ kind, dir, options string }{
		{"proc", "/proc", ""},
		{"sysfs", "/sys", ""},
		{"securityfs", "/sys/kernel/security", ""},
		{"cgroup2", cgroupRoot, "nsdelegate"},
		{"devpts", "/dev/pts", "gid=5,mode=620,ptmxmode=666"},
		{"tmpfs", "/dev/shm", "mode=1777"},
		{"tmpfs", "/run", "mode=755"},
	} {
		if err := errors.Join(os.MkdirAll(m.dir, 0o755), unix.Mount(m.kind, m.dir, m.kind, unix.MS_NOSUID, m.options)); err != nil {
			return fmt.Errorf("mount %s: %w", m.dir, err)
		}
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"), os.Symlink("fd/0", "/dev/stdin"),
		os.Symlink("fd/1", "/dev/stdout"), os.Symlink("fd/2", "/dev/stderr"),
		// Mounts propagate, as they do under systemd, so a test notices one that leaks from
		// a sandbox.
		unix.Mount("", "/", "", unix.MS_SHARED|unix.MS_REC, ""),
	)
}

func loopbackUp() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// delegate makes a cgroup that uid may manage, as `systemd-run --scope -p
// Delegate=yes` does.
func delegate(uid int) (*os.File, error) {
	dir, err := os.MkdirTemp(cgroupRoot, "test-")
	if err != nil {
		return nil, err
	}
	errs := []error{os.Chmod(dir, 0o755), unix.Setxattr(dir, "user.delegate", []byte("1"), 0)}
	for _, name := range []string{".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control"} {
		errs = append(errs, os.Chown(filepath.Join(dir, name), uid, uid))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return os.Open(dir)
}
