package landlock

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Files is what a sandbox's commands may reach.
type Files struct {
	Policy *view.Policy
	View   *view.View
	// Private is the host directory that holds the home and temporary directories of
	// a sandbox without mounts.
	Private string
	// Cgroups are the host directories of the sandbox's own cgroup.
	Cgroups []string
}

// rules turns the files into rules, and adds one for each of the further paths.
func (f Files) rules(further []spec.Grant) []Rule {
	// Each device is named, because a read-only mount does not keep a granted device
	// from being written. The helper's standard input is the host's own /dev/null.
	var rules []Rule
	for _, name := range view.Devices {
		rules = append(rules, Rule{Path: "/dev/" + name, Rights: Device, Optional: true})
	}
	nodes := f.View.Nodes
	switch {
	case f.Policy.Image != "":
		rules = append(rules, Rule{Path: "/", Rights: Write, Dir: true})
	case f.Policy.Mounts:
		// This root holds only what may be read. A path that starts at a descriptor
		// from outside it would still be refused.
		rules = append(rules,
			Rule{Path: "/", Rights: Read, Dir: true},
			Rule{Path: "/dev/pts", Rights: Device, Dir: true},
			Rule{Path: "/proc", Rights: Device, Dir: true})
		nodes = append(f.Policy.Base(), nodes...)
	default:
		rules = append(rules, hostRules()...)
		rules = append(rules, Rule{Path: f.Private, Rights: Write, Dir: true})
		if f.Policy.Scratch {
			// Landlock counts reading a process's environment, memory or descriptors as tracing it,
			// which it allows only within the sandbox.
			rules = appendResolved(rules, Read, "/proc")
			rules = appendResolved(rules, Read, f.Cgroups...) // which /proc leads runtimes to
		}
	}
	for _, n := range nodes {
		rule := Rule{Path: n.Path, Dir: n.Mode.IsDir(), Optional: n.Optional}
		switch {
		case f.View.Cover(n.Path) != n:
			continue // a grant is mounted over it
		case n.Scratch:
			rule.Rights = Write &^ Connect // the host's servers listen there
		case n.Kind == view.Private && n.Path == view.RunDir:
			rules = append(rules, runRules(nodes)...)
			continue
		case n.Kind == view.Private || n.Writable && n.Shows():
			rule.Rights = Write
		case n.Kind == view.Bind && n.Mode&fs.ModeSocket != 0:
			rule.Rights = Connect | Read
		case n.Kind == view.Bind && !f.Policy.Mounts:
			rule.Rights = Read
		default:
			continue
		}
		rules = append(rules, rule)
	}
	for _, g := range further {
		rights := Read
		if g.Access == spec.ReadWrite {
			rights = Write
		}
		rules = appendResolved(rules, rights, g.Path)
	}
	return rules
}

// runRules makes the private /run writable. A rule also holds for the mounts beneath its path,
// and a read-only mount does not keep commands from the sockets and FIFOs of the host's services.
// So where such a directory is granted read-only, only the directories beside it are writable.
func runRules(nodes []*view.Node) (rules []Rule) {
	for _, dir := range append([]string{view.RunDir}, view.RunDirs()...) {
		if slices.ContainsFunc(nodes, func(n *view.Node) bool {
			return n.Kind == view.Bind && !n.Writable && !n.Mode.IsRegular() && n.Mode&fs.ModeSocket == 0 && pathname.Within(n.Path, dir)
		}) {
			continue
		}
		rules = append(rules, Rule{Path: dir, Rights: Write, Dir: true})
		if dir == view.RunDir {
			break
		}
	}
	return rules
}

// appendResolved adds a rule for the target of each path that exists.
func appendResolved(rules []Rule, rights Rights, paths ...string) []Rule {
	for _, p := range paths {
		if p, err := filepath.EvalSymlinks(p); err == nil {
			info, err := os.Stat(p)
			rules = append(rules, Rule{Path: p, Rights: rights, Dir: err == nil && info.IsDir(), Optional: true})
		}
	}
	return rules
}

// ProcFiles is what a command without a root of its own may always read of /proc. The rest
// shows other processes' arguments.
var ProcFiles = []string{
	"/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime", "/proc/version",
	"/proc/filesystems", "/proc/sys/kernel/osrelease",
}

// hostRules opens the system's directories to a command that has no root of its own.
var hostRules = sync.OnceValue(func() []Rule {
	rules := appendResolved(nil, Read, append([]string{"/etc/resolv.conf"}, ProcFiles...)...)
	for _, n := range view.SystemDirs() {
		if n.Path == "/etc" && os.Geteuid() == 0 {
			// Root without capabilities still owns /etc/shadow.
			public, _ := publicParts(n.Path)
			rules = append(rules, public...)
		} else {
			rules = append(rules, Rule{Path: n.Path, Rights: Read, Dir: true})
		}
	}
	return rules
})

// publicParts returns as few rules as cover what everyone may read beneath dir.
// whole says that this is all of dir.
func publicParts(dir string) (rules []Rule, whole bool) {
	entries, err := os.ReadDir(dir)
	whole = err == nil
	for _, entry := range entries {
		if entry.Type()&fs.ModeSymlink != 0 {
			continue
		}
		name := path.Join(dir, entry.Name())
		info, err := entry.Info()
		switch {
		case err != nil || info.Mode()&0o004 == 0:
			whole = false
		case info.IsDir():
			parts, all := publicParts(name)
			rules, whole = append(rules, parts...), whole && all
		default:
			rules = append(rules, Rule{Path: name, Rights: Read, Optional: true})
		}
	}
	if whole {
		return []Rule{{Path: dir, Rights: Read, Dir: true, Optional: true}}, true
	}
	return append(rules, Rule{Path: dir, Rights: List, Dir: true, Optional: true}), false
}
