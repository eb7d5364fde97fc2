// Package spec holds the plain data that all other packages share: the policy,
// errors, denials, the rows of a report, and the rules about which settings
// conflict. It makes no system call, and imports no package that does.
//
// Options fill in a [Spec], and backends read it. A Spec crosses to a microVM's
// guest as CBOR, so a new field needs a new proto.Version. Secrets, images and
// callbacks stay outside it, in backend.Config.
package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/cgroup"
)

// Spec is a whole policy. Host paths in it are absolute and clean.
type Spec struct {
	// Disabled switches every layer off.
	Disabled      bool
	Off, Optional []Layer

	Workspace   *Workspace
	Grants      []Grant
	Toolchains  bool
	Env         []string // KEY=VALUE
	User        string
	HostNetwork bool
	// HostScratch matters only without namespaces. A guest has them, so it is never
	// told.
	HostScratch bool `cbor:"-"`

	DockerCompat bool    `cbor:",omitempty,omitzero" since:"5" setting:"WithDockerCompat" flag:"--docker-compat"`
	Tmpfs        []Tmpfs `cbor:",omitempty,omitzero" since:"5" setting:"WithMount" flag:"--tmpfs"`

	Namespaces NamespaceSettings
	Landlock   LandlockSettings
	Seccomp    Profile
	Limits     cgroup.Limits

	DiskLimit int64
	StateDir  string
	Explain   bool
	// Guest says that the sandbox is inside a microVM.
	Guest bool
}

// On reports whether a layer may be used.
func (s *Spec) On(l Layer) bool { return !s.Disabled && !slices.Contains(s.Off, l) }

// MayDrop reports whether a layer may be left out on a host that lacks it.
func (s *Spec) MayDrop(l Layer) bool { return slices.Contains(s.Optional, l) }

// CopyOnWrite reports whether the workspace's changes stay in the sandbox.
func (s *Spec) CopyOnWrite() bool {
	return s.Workspace != nil && (s.Workspace.CopyOnWrite || s.Workspace.InImage)
}

// Copies reports whether the policy asks for a private copy of the workspace. Without
// namespaces, any copy-on-write workspace is one.
func (s *Spec) Copies() bool { return s.Workspace != nil && s.Workspace.Copy }

// HasPaths reports whether the policy has a workspace, or grants or hides a path.
func (s *Spec) HasPaths() bool { return s.Workspace != nil || len(s.Grants) > 0 }

// WritesHost reports whether commands can change any of the host's files directly.
func (s *Spec) WritesHost() bool {
	return s.Workspace != nil && !s.CopyOnWrite() || s.grantsWrites()
}

func (s *Spec) grantsWrites() bool {
	return slices.ContainsFunc(s.Grants, func(g Grant) bool { return g.Access == ReadWrite })
}

// Workspace is the working directory.
type Workspace struct {
	Dir         string // on the host, or with InImage in the image
	At          string // where the command sees it; empty for the default
	CopyOnWrite bool
	WritableGit bool
	InImage     bool
	// Commits is carried out by the host, so a guest is never told of it.
	Commits bool `cbor:"-"`
	// Copy makes a CopyOnWrite workspace a private copy rather than an overlay. It is
	// not sent to a guest, whose workspace is a copy in any case.
	Copy bool `cbor:"-"`
}

// Access is what a grant allows.
type Access string

// The kinds of Access.
const (
	ReadOnly  Access = "read-only"
	ReadWrite Access = "read-write"
	Hidden    Access = "hidden"
)

// Grant gives or withholds one host path.
type Grant struct {
	Path   string
	Access Access
	// At is where commands see the path, if WithMount has chosen that.
	At string `cbor:",omitempty,omitzero" since:"5" setting:"WithMount" flag:"--mount"`
}

// Tmpfs is an empty directory in memory, with a size of its own.
type Tmpfs struct {
	At   string
	Size int64
}

// MountSettings are those of rootfs.MountOption. Size is 0 except for a Tmpfs.
type MountSettings struct {
	ReadOnly bool
	Size     int64
}

// Targets lists the paths inside that WithMount has chosen.
func (s *Spec) Targets() (targets []string) {
	for _, g := range s.Grants {
		if g.At != "" {
			targets = append(targets, g.At)
		}
	}
	for _, t := range s.Tmpfs {
		targets = append(targets, t.At)
	}
	return targets
}

// NamespaceSettings are those of package namespaces.
type NamespaceSettings struct {
	Hostname string
	TempSize int64
	Hosts    []Host `cbor:",omitempty,omitzero" since:"5" setting:"namespaces.AddHost" flag:"--add-host"`
}

// Host is a line of /etc/hosts.
type Host struct{ Name, Addr string }

// DefaultHostname is the host name of a sandbox that is given none.
const DefaultHostname = "sandbox"

// Name returns the sandbox's host name.
func (n NamespaceSettings) Name() string { return cmp.Or(n.Hostname, DefaultHostname) }

// LandlockSettings are those of package landlock.
type LandlockSettings struct {
	Paths         []Grant
	Connect, Bind []uint16
	// MinABI is at least 1 if the policy names the layer, and otherwise 0.
	MinABI int
}

// MaxPaths bounds the grants of one sandbox. Each is a mount, and the kernel's
// default ceiling for those is 100,000.
const MaxPaths = 10000

// MaxMounts bounds the uses of WithMount, since the view looks at every grant for each.
const MaxMounts = 256

// CheckText refuses a string that the kernel would cut short.
func CheckText(what, s string) error {
	if strings.IndexByte(s, 0) >= 0 {
		return fmt.Errorf("%s %.80q holds a NUL", what, s)
	}
	return nil
}

// MergeEnv returns base with each of more applied in turn. A later value of a
// key replaces an earlier one.
func MergeEnv(base []string, more ...[]string) []string {
	all := slices.Concat(append([][]string{base}, more...)...)
	at := make(map[string]int, len(all))
	merged := all[:0]
	for _, entry := range all {
		key, _, _ := strings.Cut(entry, "=")
		if i, ok := at[key]; ok {
			merged[i] = entry
		} else {
			at[key] = len(merged)
			merged = append(merged, entry)
		}
	}
	return merged
}

// Getenv returns a key's last value in env.
func Getenv(env []string, key string) (string, bool) {
	for _, entry := range slices.Backward(env) {
		if k, v, _ := strings.Cut(entry, "="); k == key {
			return v, true
		}
	}
	return "", false
}
