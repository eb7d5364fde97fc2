// Package namespaces holds the settings of the namespace layer, for
// sandbox.WithNamespaces.
//
// The layer is on by default. A command gets its own user, PID, mount, IPC,
// UTS, network and cgroup namespaces, a private root that shows the host's system
// directories, a loopback interface with no route out, and no capabilities.
//
// # Limits
//
// The layer needs Linux 5.12 or later, and the caller must be allowed to create
// user namespaces. Docker's defaults and Ubuntu 24.04 forbid that. On such hosts,
// sandbox.Without(sandbox.Namespaces) confines with Landlock and seccomp alone.
// The kernel is shared with the host.
package namespaces

import (
	"fmt"
	"net/netip"

	"github.com/sandbox/sandbox/internal/spec"
)

// Option is a setting of the namespace layer.
type Option func(*spec.NamespaceSettings) error

// Hostname sets the host name inside the sandbox. The default is "sandbox".
func Hostname(name string) Option {
	return func(s *spec.NamespaceSettings) error {
		if !isName(name, 64) {
			return fmt.Errorf("host name %q is not 1 to 64 letters, digits, dots, hyphens or underscores", name)
		}
		s.Hostname = name
		return nil
	}
}

// TempSize limits the total size, in bytes, of the private in-memory directories:
// /tmp, /var/tmp, /dev/shm, /run and the home directory. The default is the disk limit
// if there is one, and otherwise a quarter of the host's memory. A size that is set
// here or by the disk limit also limits the number of files and directories, to one
// per KiB.
func TempSize(bytes int64) Option {
	return func(s *spec.NamespaceSettings) error {
		if bytes < 1<<20 {
			return fmt.Errorf("temporary size %d is under 1 MiB", bytes)
		}
		s.TempSize = bytes
		return nil
	}
}

// AddHost adds a name to the sandbox's /etc/hosts, as `docker run --add-host` does. It
// opens no route to the address. By default that file has localhost and the host name, or
// the host's own entries with sandbox.WithHostNetwork.
func AddHost(name string, addr netip.Addr) Option {
	return func(s *spec.NamespaceSettings) error {
		if !isName(name, 253) {
			return fmt.Errorf("host %.80q is not 1 to 253 letters, digits, dots, hyphens or underscores", name)
		}
		if !addr.IsValid() || addr.Zone() != "" {
			return fmt.Errorf("host %s needs an IP address without a zone", name)
		}
		s.Hosts = append(s.Hosts, spec.Host{Name: name, Addr: addr.String()})
		return nil
	}
}

func isName(name string, longest int) bool {
	valid := name != "" && len(name) <= longest
	for _, c := range name {
		valid = valid && (c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '-' || c == '.' || c == '_')
	}
	return valid
}
