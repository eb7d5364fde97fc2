package native

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// rules turns the view into Landlock rules.
func (s *session) rules() []landlock.Rule {
	// Each by name, since a read-only mount does not keep a granted device from
	// being written. The helper's standard input is the host's own /dev/null.
	var rules []landlock.Rule
	for _, name := range view.Devices {
		rules = append(rules, landlock.Rule{Path: "/dev/" + name, Rights: landlock.Device, Optional: true})
	}
	nodes := s.view.Nodes
	switch {
	case s.e.lease != nil:
		rules = append(rules, landlock.Rule{Path: "/", Rights: landlock.Write, Dir: true})
	case s.e.namespaces:
		// This root holds only what may be read. A descriptor from outside it
		// would still be refused.
		rules = append(rules,
			landlock.Rule{Path: "/", Rights: landlock.Read, Dir: true},
			landlock.Rule{Path: "/dev/pts", Rights: landlock.Device, Dir: true},
			landlock.Rule{Path: "/proc", Rights: landlock.Device, Dir: true})
		nodes = append(s.e.view.Base(), nodes...)
	default:
		rules = append(append(rules, hostRules()...), landlock.Rule{Path: s.state, Rights: landlock.Write, Dir: true})
	}
	for _, n := range nodes {
		rule := landlock.Rule{Path: n.Path, Dir: n.Mode.IsDir(), Optional: n.Optional}
		switch {
		case s.view.Cover(n.Path) != n:
			continue // buried beneath a grant
		case n.Kind == view.Private || n.Writable && n.Shows():
			rule.Rights = landlock.Write
		case n.Kind == view.Bind && n.Mode&fs.ModeSocket != 0:
			rule.Rights = landlock.Connect | landlock.Read
		case n.Kind == view.Bind && !s.e.namespaces:
			rule.Rights = landlock.Read
		default:
			continue
		}
		rules = append(rules, rule)
	}
	for _, g := range s.e.Spec.Landlock.Paths {
		rights := landlock.Read
		if g.Access == spec.ReadWrite {
			rights = landlock.Write
		}
		rules = appendResolved(rules, rights, g.Path)
	}
	return rules
}

func appendResolved(rules []landlock.Rule, rights landlock.Rights, paths ...string) []landlock.Rule {
	for _, p := range paths {
		if p, err := filepath.EvalSymlinks(p); err == nil {
			info, err := os.Stat(p)
			rules = append(rules, landlock.Rule{Path: p, Rights: rights, Dir: err == nil && info.IsDir(), Optional: true})
		}
	}
	return rules
}

// hostRules opens the system to a command that has no root of its own. Of /proc
// it gets only what concerns no process: the rest shows others' command lines.
var hostRules = sync.OnceValue(func() []landlock.Rule {
	rules := appendResolved(nil, landlock.Read, "/etc/resolv.conf", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat",
		"/proc/loadavg", "/proc/uptime", "/proc/version", "/proc/filesystems", "/proc/sys/kernel/osrelease")
	for _, n := range view.SystemFolders() {
		if n.Path == "/etc" && os.Geteuid() == 0 {
			// Root without capabilities still owns /etc/shadow.
			public, _ := publicParts(n.Path)
			rules = append(rules, public...)
		} else {
			rules = append(rules, landlock.Rule{Path: n.Path, Rights: landlock.Read, Dir: true})
		}
	}
	return rules
})

// publicParts covers what everyone may read beneath dir, with few rules.
func publicParts(dir string) (rules []landlock.Rule, whole bool) {
	entries, err := os.ReadDir(dir)
	whole = err == nil
	for _, entry := range entries {
		if entry.Type()&fs.ModeSymlink != 0 {
			continue
		}
		name := path.Join(dir, entry.Name())
		switch info, err := entry.Info(); {
		case err != nil || info.Mode()&0o004 == 0:
			whole = false
		case info.IsDir():
			parts, all := publicParts(name)
			rules, whole = append(rules, parts...), whole && all
		default:
			rules = append(rules, landlock.Rule{Path: name, Rights: landlock.Read, Optional: true})
		}
	}
	if whole {
		return []landlock.Rule{{Path: dir, Rights: landlock.Read, Dir: true, Optional: true}}, true
	}
	return append(rules, landlock.Rule{Path: dir, Rights: landlock.List, Dir: true, Optional: true}), false
}

// openPorts lists the host's ports that a sandbox without namespaces may reach.
func (s *session) openPorts() []uint16 {
	if s.e.namespaces || !s.e.egress {
		return nil
	}
	ports := []uint16{uint16(s.attachment.Port())}
	for _, port := range s.e.Egress.HostPorts {
		ports = append(ports, uint16(port))
	}
	return ports
}

func (s *session) trustFolder() string {
	if s.e.namespaces {
		return trustFolder
	}
	return s.state + "/trust"
}

// makePrivateFolders stands in for the mounts of a sandbox that has none.
func (s *session) makePrivateFolders() error {
	s.home = s.state + "/home"
	for _, dir := range []string{s.home, s.state + "/tmp"} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	files := map[string][]byte{}
	if s.e.egress && s.e.gateway.HasFiles() {
		for name, content := range s.e.gateway.Files(nil) {
			files[s.trustFolder()+"/"+name] = content
		}
	}
	for _, n := range s.view.Nodes {
		rest, inHome := pathname.Cut(n.Path, s.e.view.Home)
		if inHome && n.Kind == view.File {
			files[s.home+rest] = n.Content
		} else if inHome && n.Kind == view.Link {
			if err := os.MkdirAll(path.Dir(s.home+rest), 0o700); err != nil {
				return err
			}
			if err := os.Symlink(n.Source, s.home+rest); err != nil {
				return err
			}
		}
	}
	for name, content := range files {
		if err := os.MkdirAll(path.Dir(name), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(name, content, 0o600); err != nil {
			return err
		}
	}
	return nil
}
