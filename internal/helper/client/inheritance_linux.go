package client

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// inheritance describes what a child gets from the thread that starts it: ids, capabilities, limits,
// filters, namespaces, cgroups and priorities. A program may change those while it has sandboxes,
// and later commands must not keep what it has given up. It is empty if it could not be read.
type inheritance string

// inheritedFields are the beginnings of the lines in proc_pid_status(5) that count.
var inheritedFields = []string{"Umask", "Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "Speculation", "Cpus_allowed", "Mems_allowed"}

// readInheritance reads the calling thread's.
func readInheritance() inheritance {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, err := unix.Open("/proc/thread-self", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(thread)

	var all []byte
	buf := make([]byte, 4096)
	status := readAt(thread, "status", buf)
	if status == nil {
		return ""
	}
	for line := range bytes.Lines(status) {
		if slices.ContainsFunc(inheritedFields, func(field string) bool { return bytes.HasPrefix(line, []byte(field)) }) {
			all = append(all, line...)
		}
	}
	// A kernel may lack any of these.
	for _, name := range []string{"cgroup", "oom_score_adj", "attr/current", "personality"} {
		all = append(all, readAt(thread, name, buf)...)
	}
	for _, name := range []string{"cgroup", "ipc", "mnt", "net", "pid_for_children", "time_for_children", "uts"} {
		n, _ := unix.Readlinkat(thread, "ns/"+name, buf)
		all = append(all, buf[:max(n, 0)]...)
	}

	var root unix.Stat_t
	_ = unix.Stat("/", &root)
	nice, _ := unix.Getpriority(unix.PRIO_PROCESS, 0)
	const ioprioWhoProcess = 1
	io, _, _ := unix.RawSyscall(unix.SYS_IOPRIO_GET, ioprioWhoProcess, 0, 0)
	policy, _, _ := unix.RawSyscall(unix.SYS_SCHED_GETSCHEDULER, 0, 0, 0)
	numbers := []uint64{uint64(root.Dev), root.Ino, uint64(nice), uint64(io), uint64(policy)} //nolint:unconvert // narrower on some machines
	for _, option := range []int{unix.PR_GET_DUMPABLE, unix.PR_GET_SECUREBITS, unix.PR_GET_MDWE} {
		value, _ := unix.PrctlRetInt(option, 0, 0, 0, 0)
		numbers = append(numbers, uint64(value))
	}
	for resource := range unix.RLIMIT_RTTIME + 1 {
		var limit unix.Rlimit
		_ = unix.Getrlimit(resource, &limit)
		numbers = append(numbers, limit.Cur, limit.Max)
	}
	all, _ = binary.Append(all, binary.NativeEndian, numbers)
	return inheritance(all)
}

// readAt returns the contents of a file in /proc, using buf if they fit, or nil after an error.
func readAt(dir int, name string, buf []byte) []byte {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	for {
		n, err := unix.Pread(fd, buf, 0)
		if err != nil {
			return nil
		}
		if n < len(buf) {
			return buf[:n]
		}
		buf = make([]byte, 2*n)
	}
}
