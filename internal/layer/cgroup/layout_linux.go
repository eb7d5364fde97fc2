package cgroup

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

type controller string

const (
	memory  controller = "memory"
	cpu     controller = "cpu"
	pids    controller = "pids"
	cpuset  controller = "cpuset"
	cpuacct controller = "cpuacct" // only v1 has it
)

func controllersFor(l Limits) []controller {
	var list []controller
	if l.Memory != 0 {
		list = append(list, memory)
	}
	if l.CPUs != 0 {
		list = append(list, cpu)
	}
	if l.PIDs != 0 {
		list = append(list, pids)
	}
	if l.CPUSet != "" {
		list = append(list, cpuset)
	}
	return list
}

// hierarchy is one tree of groups: the v2 tree, or one of v1's.
type hierarchy struct {
	bound  []string // v1's controllers; none for v2
	own    string   // the caller's group
	mounts []mount
}

// mount is a mount of a hierarchy: the group root appears at the mount point.
type mount struct{ root, point string }

func (h *hierarchy) v2() bool { return len(h.bound) == 0 }

// directory returns the directory through which a group can be reached. Later mounts
// cover earlier ones.
func (h *hierarchy) directory(group string) (string, bool) {
	if pathname.Within(group, "/..") { // outside the caller's cgroup namespace
		return "", false
	}
	for _, m := range slices.Backward(h.mounts) {
		if pathname.Within(group, m.root) {
			return path.Join(m.point, strings.TrimPrefix(group, m.root)), true
		}
	}
	return "", false
}

// home returns the group beneath which to work when none is named. That is the
// caller's own group or, if the caller is in callerLeaf, the group above it.
func (h *hierarchy) home() string {
	if h.v2() && path.Base(h.own) == callerLeaf {
		return path.Dir(h.own)
	}
	return h.own
}

// layout is every hierarchy that the caller belongs to.
type layout []*hierarchy

func readLayout() (layout, error) {
	groups, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	return parseLayout(string(groups), string(mounts)), nil
}

// parseLayout reads the text of /proc/self/cgroup (cgroups(7)) and of
// /proc/self/mountinfo (proc_pid_mountinfo(5)).
func parseLayout(groups, mountinfo string) layout {
	var all layout
	for line := range strings.Lines(groups) {
		if f := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(f) == 3 {
			all = append(all, &hierarchy{bound: strings.FieldsFunc(f[1], func(r rune) bool { return r == ',' }), own: f[2]})
		}
	}
	for line := range strings.Lines(mountinfo) {
		before, after, ok := strings.Cut(line, " - cgroup")
		if !ok {
			continue
		}
		place, kind := strings.Fields(before), strings.Fields(after)
		if len(place) < 5 || len(kind) == 0 {
			continue
		}
		v2, options := strings.HasPrefix(after, "2 "), strings.Split(kind[len(kind)-1], ",")
		for _, h := range all {
			if h.v2() == v2 && (v2 || slices.Contains(options, h.bound[0])) {
				h.mounts = append(h.mounts, mount{unescape(place[3]), unescape(place[4])})
			}
		}
	}
	return all
}

// unescape undoes mountinfo's octal escapes.
func unescape(s string) string {
	var b strings.Builder
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '\\' && i+3 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+4], 8, 8); err == nil {
				c, i = byte(n), i+3
			}
		}
		b.WriteByte(c)
	}
	return b.String()
}

// holder returns the hierarchy that a controller belongs to, or nil. A controller
// that no v1 hierarchy has can only be in the v2 one.
func (all layout) holder(c controller) *hierarchy {
	for _, h := range all {
		if slices.Contains(h.bound, string(c)) {
			return h
		}
	}
	return all.unified()
}

// unified returns the v2 hierarchy, or nil.
func (all layout) unified() *hierarchy {
	if i := slices.IndexFunc(all, (*hierarchy).v2); i >= 0 {
		return all[i]
	}
	return nil
}
