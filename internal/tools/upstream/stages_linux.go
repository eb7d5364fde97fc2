package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The program runs in three stages, each a new execution of itself. The first builds
// the test suites with the caller's Go cache. The second sets up a network namespace
// with only loopback. The third compares the suites as an ordinary user.
const (
	stageVar, dirVar, gorootVar = "UPSTREAM_STAGE", "UPSTREAM_DIR", "UPSTREAM_GOROOT"

	self   = "/proc/self/exe"
	nobody = 65534
)

func run() error {
	switch os.Getenv(stageVar) {
	case "isolate":
		return isolate(os.Getenv(dirVar))
	case "compare":
		return compareAll(os.Getenv(dirVar), os.Getenv(gorootVar))
	}
	return prepare()
}

func prepare() error {
	suites, err := chosenSuites()
	if err != nil {
		return err
	}
	if _, err := chosenSetUps(); err != nil {
		return err
	}
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return fmt.Errorf("go env GOROOT: %w", err)
	}
	// WithHostScratch could not keep the suites read-only in /tmp.
	dir, err := os.MkdirTemp("/var/tmp", "upstream")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	unix.Umask(0o022) // the user "nobody" must be able to run what root builds
	if err := errors.Join(os.Mkdir(dir+"/bin", 0o755), os.WriteFile(dir+"/resolv.conf", []byte("nameserver 127.0.0.1\n"), 0o644)); err != nil {
		return err
	}
	for _, s := range suites {
		if err := s.build(dir + "/bin"); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}

	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = []string{stageVar + "=isolate", dirVar + "=" + dir, gorootVar + "=" + strings.TrimSpace(string(goroot)), "PATH=" + systemPath}
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS}
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN}
	} else if err := os.Chown(dir, nobody, nobody); err != nil {
		return err
	}
	return cmd.Run()
}

// isolate sets up the new mount and network namespaces, drops its privileges, and
// executes the next stage.
func isolate(dir string) error {
	runtime.LockOSThread() // capabilities belong to a thread
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	// With this resolv.conf, a DNS lookup goes to loopback and fails at once.
	if err := unix.Mount(filepath.Join(dir, "resolv.conf"), "/etc/resolv.conf", "", unix.MS_BIND, ""); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("replace resolv.conf: %w", err)
	}
	if err := loopbackUp(); err != nil {
		return fmt.Errorf("bring loopback up: %w", err)
	}
	err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
	if os.Getuid() == 0 {
		err = errors.Join(err, syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody))
	}
	err = errors.Join(err, os.Setenv(stageVar, "compare"), os.Setenv("HOME", dir))
	if err != nil {
		return fmt.Errorf("give up rights: %w", err)
	}
	return syscall.Exec(self, os.Args, os.Environ())
}

func loopbackUp() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo)
}
