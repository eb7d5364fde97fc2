package view

import (
	"io/fs"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// This file says what a sandbox has in /sys and /run.

const (
	// SysDir is where sysfs(5) belongs.
	SysDir = "/sys"
	// CgroupDir is where runtimes look for their limits.
	CgroupDir = "/sys/fs/cgroup"
	// RunDir holds sockets, locks and pid files.
	RunDir = "/run"
)

// hardwareDirs are the parts of the host's /sys from which programs size their threads and
// heaps. They identify no machine, unlike its firmware, disks and network cards.
var hardwareDirs = []string{"/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage"}

// NetworkDirs describe the network interfaces. The first holds symlinks into the second.
var NetworkDirs = []string{"/sys/class/net", "/sys/devices/virtual/net"}

// Cgroup is one hierarchy of control groups, as commands see it.
type Cgroup struct {
	// Path is CgroupDir or a directory in it, and Aliases are symlinks to that directory.
	Path    string
	Aliases []string
	// Source is the host directory of the commands' group.
	Source string
	// Shared says that Source is the caller's group, which may have any others beneath it.
	// Commands then find it in their table of mounts, but see only Files, by name.
	Shared bool
	Files  map[string]string
}

// Hardware lists the host's directories that an image gets in /sys. Without an image they
// are among the system's directories.
func (p *Policy) Hardware() []string {
	return slices.DeleteFunc(slices.Clone(hardwareDirs), func(dir string) bool { return system()[dir] == nil || p.names(dir) })
}

// ShowsNetwork reports whether sandboxes get NetworkDirs of their own. With the host's
// network, those would describe the host's cards.
func (p *Policy) ShowsNetwork() bool {
	return !p.Spec.HostNetwork && !slices.ContainsFunc(NetworkDirs, p.names)
}

// ShowsCgroups reports whether sandboxes get a CgroupDir of their own.
func (p *Policy) ShowsCgroups() bool { return !p.names(CgroupDir) }

// names reports whether the policy grants or hides any of dir, which then decides what is there.
func (p *Policy) names(dir string) bool {
	overlaps := func(name string) bool { return pathname.Within(name, dir) || pathname.Within(dir, name) }
	return slices.ContainsFunc(p.Spec.Targets(), overlaps) ||
		slices.ContainsFunc(p.Spec.Grants, func(g spec.Grant) bool { return g.At == "" && overlaps(g.Path) })
}

// RunDirs lists the directories that a sandbox without an image starts with in RunDir. Programs
// that do not run as root cannot create theirs on a host, so they expect to find it, as
// PostgreSQL does. The list therefore has each one that the host lets such programs write to.
// All of them are empty inside.
var RunDirs = sync.OnceValue(func() []string {
	dirs := []string{RunDir + "/lock", RunDir + "/user"}
	entries, _ := os.ReadDir(RunDir)
	for _, entry := range entries {
		dir := RunDir + "/" + entry.Name()
		if !entry.IsDir() {
			dirs = slices.DeleteFunc(dirs, func(other string) bool { return other == dir }) // a grant may need the name
			continue
		}
		info, err := entry.Info()
		if err != nil || slices.Contains(dirs, dir) {
			continue
		}
		if uid, _ := owner.Of(info); uid != 0 || info.Mode()&0o022 != 0 {
			dirs = append(dirs, dir)
		}
	}
	return dirs
})

// UserRunDir is where systemd would have a user's XDG_RUNTIME_DIR.
func UserRunDir(uid uint32) string { return RunDir + "/user/" + strconv.FormatUint(uint64(uid), 10) }

// addRun adds a private RunDir, and the symlinks by which the host keeps its older names.
func (p *Policy) addRun() {
	p.addBase(&Node{Path: RunDir, Kind: Private, Mode: fs.ModeDir | 0o755})
	for _, name := range []string{"/var/run", "/var/lock"} {
		if target, err := os.Readlink(name); err == nil {
			p.addBase(&Node{Path: name, Kind: Symlink, Source: target})
		}
	}
}
