package rename

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// checkUnused says why dir cannot be rebuilt at present, or is nil. pid is any thread
// of the sandbox, and root is that thread's root directory.
//
// Neither check is needed for safety. A rebuild would stop at a mount point by itself,
// but only after copying. And it would leave a process that is inside in a deleted
// directory, which a real rename does not.
func checkUnused(pid, root int, dir string) error {
	if point := mountWithin(pid, dir); point != "" {
		return errMountPoint(point)
	}
	if user := userOf(root, dir); user != "" {
		return fmt.Errorf("process %s has its working directory there, or a directory open; end it or move it out first", user)
	}
	return nil
}

func errMountPoint(name string) error {
	return fmt.Errorf("%.300q is hidden, protected or granted separately, and has to stay at its path", name)
}

// unescape undoes the escapes of a path in mountinfo. See proc_pid_mountinfo(5).
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// mountWithin returns a mount point beneath dir, or "".
func mountWithin(pid int, dir string) string {
	const mountPoint = 4 // its field
	mounts, _ := os.ReadFile(procPath(pid, "mountinfo"))
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Split(line, " "); len(fields) > mountPoint {
			if point := unescape.Replace(fields[mountPoint]); pathname.Within(point, dir) {
				return point
			}
		}
	}
	return ""
}

// userOf returns the id, as commands see it, of a process that holds a directory at or
// beneath dir, or "".
func userOf(root int, dir string) string {
	// The sandbox's own /proc lists just its processes.
	fd, err := unix.Openat(root, "proc", unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	if !onFileSystem(fd, unix.PROC_SUPER_MAGIC) {
		return ""
	}
	proc := fdPath(fd) + "/"
	holds := func(link string) bool {
		target, err := os.Readlink(link)
		if err != nil || !pathname.Within(target, dir) {
			return false
		}
		var st unix.Stat_t
		return unix.Stat(link, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR && !strings.HasSuffix(target, " (deleted)")
	}
	for _, process := range namesIn(proc) {
		const helper = 1
		if n, err := strconv.Atoi(process); err != nil || n == helper {
			continue
		}
		if holds(proc + process + "/cwd") {
			return process
		}
		for _, fd := range namesIn(proc + process + "/fd") {
			if holds(proc + process + "/fd/" + fd) {
				return process
			}
		}
	}
	return ""
}

// namesIn lists a directory of /proc, as far as the caller may.
func namesIn(dir string) []string {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(0)
	return names
}
