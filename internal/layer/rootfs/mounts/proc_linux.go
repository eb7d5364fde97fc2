package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

// mountProc mounts the sandbox's own /proc beneath root.
func (t *Tree) mountProc(p *plan.Plan, root string) {
	mount(p, "mount /proc", "proc", root+"/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|atimeOf("/proc"), "").Tagged(TagMountProc)
	if t.Privileged {
		// Most of the kernel's settings, such as core_pattern, ask only for root's uid. Some
		// lie beneath /proc/PID/net, so no part of /proc can stay writable.
		t.coverPrivate(p, root, "/proc")
		restrict(p, "make /proc read-only", plan.CWD, root+"/proc", unix.MOUNT_ATTR_RDONLY)
	}
}

// atimeOf returns the atime flags of the host's /proc or /sys. A user namespace may mount
// another only with the same ones.
func atimeOf(dir string) (flags int) {
	var host unix.Statfs_t
	if unix.Statfs(dir, &host) != nil {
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
	entries, err := privateEntries(dir)
	if err != nil {
		p.Fail(fmt.Errorf("find the private files in %s: %w", dir, err))
	}
	covers := map[bool]string{}
	for _, entry := range entries {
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
func privateEntries(dir string) ([]privateEntry, error) {
	if found, ok := foundPrivate.Load(dir); ok {
		return found.([]privateEntry), nil
	}
	found, err := searchPrivate(os.DirFS("/"), dir)
	if err == nil {
		foundPrivate.Store(dir, found)
	}
	return found, err
}

// searchPrivate is privateEntries for the root file system root. An entry that cannot be
// examined counts as private, since it may be or hold anything.
func searchPrivate(root fs.FS, dir string) (found []privateEntry, err error) {
	err = fs.WalkDir(root, dir[1:], func(name string, entry fs.DirEntry, err error) error {
		name = "/" + name
		if err == nil {
			// A sandbox has processes of its own, and usually a network.
			if _, err := strconv.Atoi(entry.Name()); err == nil && path.Dir(name) == "/proc" || name == "/proc/sys/net" {
				return fs.SkipDir
			}
			var info fs.FileInfo
			// Everyone may open /proc/keys, but it lists the keys of the reader's uid.
			if info, err = entry.Info(); err == nil && info.Mode()&0o004 != 0 && name != "/proc/keys" {
				return nil
			}
		}
		// A shortage passes, and so must not decide what every later sandbox sees.
		if err != nil && (name == dir || shortage.Is(err)) {
			return err
		}
		if !errors.Is(err, fs.ErrNotExist) {
			found = append(found, privateEntry{name, entry.IsDir()})
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return found, err
}
