package mounts

import (
	"io/fs"
	"path"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
)

const sysfs = "/sys"

// mountProc mounts the sandbox's own /proc beneath root.
func (t *Tree) mountProc(p *plan.Plan, root string) {
	mount(p, "mount /proc", "proc", root+"/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|procAtime(), "").Tagged(TagMountProc)
	if t.Privileged {
		// Most of the kernel's settings, such as core_pattern, ask only for root's uid. Some
		// lie beneath /proc/PID/net, so no part of /proc can stay writable.
		t.coverPrivate(p, root, "/proc")
		restrict(p, "make /proc read-only", plan.CWD, root+"/proc", unix.MOUNT_ATTR_RDONLY)
	}
}

// procAtime returns the atime flags of the host's /proc. A user namespace may mount another
// /proc only with the same ones.
func procAtime() (flags int) {
	var host unix.Statfs_t
	if unix.Statfs("/proc", &host) != nil {
		return 0
	}
	if host.Flags&unix.ST_NODIRATIME != 0 {
		flags |= unix.MS_NODIRATIME
	}
	switch {
	case host.Flags&unix.ST_NOATIME != 0:
		flags |= unix.MS_NOATIME
	case host.Flags&unix.ST_RELATIME == 0:
		flags |= unix.MS_STRICTATIME
	}
	return flags
}

// coverPrivate covers what only root may read in dir, which is a part of /proc or /sys that is
// mounted beneath root.
func (t *Tree) coverPrivate(p *plan.Plan, root, dir string) {
	covers := map[bool]string{}
	for _, entry := range privateEntries(dir) {
		if covers[entry.dir] == "" {
			covers[entry.dir] = t.newName()
			closed(p, covers[entry.dir], entry.dir)
			t.made[covers[entry.dir]] = true
		}
		bind(p, "hide "+entry.path, covers[entry.dir], root+entry.path).Tolerate(unix.ENOENT)
	}
}

type privateEntry struct {
	path string
	dir  bool
}

var foundPrivate sync.Map // of []privateEntry, by directory

// privateEntries lists what not everyone may read in a directory of /proc or /sys. The kernel
// seldom adds to them, so a process searches each once.
func privateEntries(dir string) []privateEntry {
	if found, ok := foundPrivate.Load(dir); ok {
		return found.([]privateEntry)
	}
	var found []privateEntry
	complete := true
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			complete = false
			return nil
		}
		// A sandbox has processes of its own, and usually a network.
		if _, err := strconv.Atoi(entry.Name()); err == nil && path.Dir(name) == "/proc" || name == "/proc/sys/net" {
			return fs.SkipDir
		}
		// Everyone may open /proc/keys, but it lists the keys of the reader's uid.
		if info, err := entry.Info(); err != nil || info.Mode()&0o004 != 0 && name != "/proc/keys" {
			return nil
		}
		found = append(found, privateEntry{name, entry.IsDir()})
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	if complete {
		foundPrivate.Store(dir, found)
	}
	return found
}
