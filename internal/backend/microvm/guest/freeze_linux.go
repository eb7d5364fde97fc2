package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// The root cgroup cannot be frozen, so its processes move to this one meanwhile.
	freezer = cgroupRoot + "/checkpoint"
)

// Freeze stops the commands, so that in a fork none runs before it has new entropy
// and the time. Unlike SIGSTOP, the cgroup freezer does not tell a process's parent.
func (g *guest) Freeze() error {
	// Freezing a child that has not reached execve would stop the thread that made it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	err := os.MkdirAll(freezer, 0o755)
	if err == nil {
		err = setFrozen("1")
	}
	if err == nil {
		err = moveAll(cgroupRoot, freezer)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("freeze the commands: %w", err), g.Thaw())
	}
	return nil
}

func (*guest) Thaw() error {
	if err := errors.Join(moveAll(freezer, cgroupRoot), setFrozen("0")); err != nil {
		return fmt.Errorf("thaw the commands: %w", err)
	}
	return nil
}

// setFrozen freezes or thaws every cgroup but the root.
func setFrozen(value string) error {
	files, _ := filepath.Glob(cgroupRoot + "/*/cgroup.freeze")
	for _, file := range files {
		err := os.WriteFile(file, []byte(value), 0)
		removed := errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV)
		if err != nil && !removed {
			return err
		}
	}
	return nil
}

// moveAll moves a cgroup's processes to another, except for this one and the kernel's
// threads. It repeats until it finds no new one, since they may be forking.
func moveAll(from, to string) error {
	seen := map[string]bool{"1": true}
	for found := true; found; {
		list, err := os.ReadFile(from + "/cgroup.procs")
		if err != nil {
			return err
		}
		found = false
		for pid := range strings.FieldsSeq(string(list)) {
			if seen[pid] {
				continue
			}
			seen[pid], found = true, true
			if isKernelThread(pid) {
				continue
			}
			if err := os.WriteFile(to+"/cgroup.procs", []byte(pid), 0); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
}

func isKernelThread(pid string) bool {
	const flagsField, pfKthread = 6, 0x00200000 // see proc_pid_stat(5)
	stat, _ := os.ReadFile("/proc/" + pid + "/stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= flagsField {
		return false
	}
	flags, _ := strconv.ParseUint(fields[flagsField], 10, 64)
	return flags&pfKthread != 0
}
