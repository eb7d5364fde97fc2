package cgroup

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// This file decides what commands see of their cgroups. A runtime sizes its heap and its threads
// by its limits. It looks up its group in /proc/self/cgroup, and the mount of that group's
// hierarchy in /proc/self/mountinfo. Both give paths relative to the reader's cgroup namespace,
// and runtimes agree on their meaning only if the mount's root is that namespace's root too.

// expected are the v1 controllers that the JVM has to find mounted before it reads any limit.
var expected = []string{string(memory), string(cpu), string(cpuacct), string(cpuset)}

// inherited is the caller's own place among the host's cgroups, with the limits that hold there.
type inherited struct {
	layout layout
	memory int64 // bytes, or 0
	// quota is the CPU time in each period, or 0. Both are in microseconds.
	quota, period int64
}

func (in inherited) limited() bool { return in.memory > 0 || in.quota > 0 }

func readInherited() inherited {
	all, _ := readLayout()
	return inheritedIn(all, hostMemory())
}

// CallersMemory returns the caller's memory limit, or else the host's memory.
func CallersMemory() int64 { return cmp.Or(readInherited().memory, hostMemory()) }

func hostMemory() int64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return math.MaxInt64
	}
	return int64(info.Totalram) * int64(info.Unit)
}

// inheritedIn finds the tightest limits of the caller's group and those above it. A memory limit
// of ceiling or more counts as none, which is also how v1 says that there is none.
func inheritedIn(all layout, ceiling int64) inherited {
	in := inherited{layout: all}
	for _, pl := range all.ancestry(memory) {
		if n, err := readNumber(pl.dir, pl.memoryFile(), ""); err == nil && n < ceiling {
			in.memory, ceiling = n, n
		}
	}
	for _, pl := range all.ancestry(cpu) {
		quota, period := pl.cpuLimit()
		if quota > 0 && period > 0 && (in.quota == 0 || float64(quota)/float64(period) < float64(in.quota)/float64(in.period)) {
			in.quota, in.period = quota, period
		}
	}
	return in
}

// ancestry lists the caller's group in a controller's hierarchy, and those above it that are mounted.
func (all layout) ancestry(c controller) (places []place) {
	h := all.holder(c)
	if h == nil || pathname.Within(h.own, "/..") {
		return nil
	}
	for group := h.own; ; group = path.Dir(group) {
		if dir, ok := h.directory(group); ok {
			places = append(places, place{dir: dir, v2: h.v2()})
		}
		if group == path.Dir(group) {
			return places
		}
	}
}

// cpuLimit returns a quota that is not positive if the group has no limit.
func (p place) cpuLimit() (quota, period int64) {
	if p.v2 {
		text, _ := read(p.dir, "cpu.max")
		_, _ = fmt.Sscan(text, &quota, &period)
	} else if quota, _ = readNumber(p.dir, "cpu.cfs_quota_us", ""); quota > 0 {
		period, _ = readNumber(p.dir, "cpu.cfs_period_us", "")
	}
	return quota, period
}

// files returns the inherited limits in one hierarchy, as the kernel would write them.
func (in inherited) files(h *hierarchy) map[string]string {
	files := map[string]string{}
	set := func(name string, n int64, none string) {
		if files[name] = none; n > 0 {
			files[name] = strconv.FormatInt(n, 10)
		}
		files[name] += "\n"
	}
	var controllers []controller
	for _, c := range []controller{cpu, memory} {
		if in.layout.holder(c) == h {
			controllers = append(controllers, c)
		}
	}
	period := int64(cpuPeriod)
	if in.quota > 0 {
		period = in.period
	}
	for _, c := range controllers {
		switch {
		case c == memory && h.v2():
			set("memory.max", in.memory, "max")
			set("memory.high", 0, "max")
		case c == memory:
			none := strconv.FormatInt(math.MaxInt64&^int64(os.Getpagesize()-1), 10)
			set("memory.limit_in_bytes", in.memory, none)
			set("memory.soft_limit_in_bytes", 0, none)
		case h.v2():
			set("cpu.max", in.quota, "max")
			files["cpu.max"] = fmt.Sprintf("%s %d\n", strings.TrimSpace(files["cpu.max"]), period)
		default:
			set("cpu.cfs_quota_us", in.quota, "-1")
			set("cpu.cfs_period_us", period, "")
		}
	}
	if h.v2() {
		files["cgroup.controllers"] = join(controllers, "", " ") + "\n"
	}
	return files
}

// Shown lists the hierarchies that commands should find mounted. It is empty if there is no
// limit for them to read, so that most sandboxes pay for no mount.
func (s Sandbox) Shown() []view.Cgroup {
	if s.layer.inherited == nil {
		return nil
	}
	in := s.layer.inherited()
	if s.layer.onlyCeiling && !in.limited() {
		return nil
	}
	return in.shown(s.group)
}

// shown is Shown for a sandbox with the group own, which may be nil.
func (in inherited) shown(own *Group) (shown []view.Cgroup) {
	if own == nil && !in.limited() {
		return nil
	}
	onlyV2 := !slices.ContainsFunc([]controller{memory, cpu, pids}, func(c controller) bool { return in.layout.holder(c) != in.layout.unified() })
	for _, h := range in.layout {
		g := view.Cgroup{Path: view.CgroupDir + "/" + strings.Join(h.bound, ",")}
		switch {
		case h.v2() && onlyV2:
			g.Path = view.CgroupDir
		case h.v2():
			g.Path += "unified"
		case onlyV2:
			continue
		case len(h.bound) > 1:
			for _, name := range h.bound {
				g.Aliases = append(g.Aliases, view.CgroupDir+"/"+name)
			}
		}
		if g.Source = in.layout.dirOf(own, h); g.Source == "" {
			g.Source, g.Shared = h.directory(h.own)
			if !g.Shared || !slices.ContainsFunc(expected, func(c string) bool { return in.layout.holder(controller(c)) == h && (onlyV2 || !h.v2()) }) {
				continue
			}
			g.Files = in.files(h)
		}
		shown = append(shown, g)
	}
	return shown
}

// dirOf returns g's directory in a hierarchy, or "" if it has none there.
func (all layout) dirOf(g *Group, h *hierarchy) string {
	if g == nil {
		return ""
	}
	for _, pl := range g.places {
		if all.holder(pl.uses[0]) == h {
			return pl.dir
		}
	}
	return ""
}

// Dirs lists the host directories of the sandbox's own group.
func (s Sandbox) Dirs() (dirs []string) {
	if s.group != nil {
		for _, pl := range s.group.places {
			dirs = append(dirs, pl.dir)
		}
	}
	return dirs
}

// LetList lets the host group gid list the sandbox's directories. They stay closed to other
// users, who could otherwise take their locks. Commands can read a limit by its name regardless.
func (s Sandbox) LetList(gid uint32) {
	for _, dir := range s.Dirs() {
		if unix.Chown(dir, -1, int(gid)) == nil {
			_ = unix.Chmod(dir, 0o751)
		}
	}
}
