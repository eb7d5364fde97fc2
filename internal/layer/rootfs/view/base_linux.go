package view

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/rootfs/lower"
	"github.com/sandbox/sandbox/internal/layer/rootfs/toolchain"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// DefaultWorkspace is where the workspace goes when it is not at its host path.
const DefaultWorkspace = "/workspace"

// systemDirs hold programs and their settings, and every sandbox without an image sees
// them. /opt is left out, because services keep their secrets there. The profiles of
// NixOS, Guix and Nix are symlinks into a store, which scripts and settings name.
var systemDirs = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc",
	"/nix/store", "/gnu/store", "/run/current-system", "/nix/var/nix/profiles/default",
}

// Devices names the host's devices that every sandbox has in /dev.
var Devices = []string{"null", "zero", "full", "random", "urandom", "tty"}

// NetworkFiles are the generated files that root can write under WithDockerCompat.
var NetworkFiles = []string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}

var system = sync.OnceValue(func() Nodes {
	nodes := Nodes{}
	for _, dir := range slices.Concat(systemDirs, hardwareDirs) {
		f, err := resolve(dir)
		if err != nil || !f.info.IsDir() {
			continue
		}
		for _, n := range append(f.links, f.node(System)) {
			if nodes.Cover(n.Path) == nil {
				nodes[n.Path] = n
			}
		}
	}
	return nodes
})

// SystemDirs lists the system directories that exist on this host.
func SystemDirs() []*Node {
	return slices.DeleteFunc(system().Sorted(), func(n *Node) bool { return n.Kind != System })
}

// Config is what a view is made from.
type Config struct {
	Spec *spec.Spec
	Local
	// ForGuest says that the view is of the files that go to a microVM's guest.
	ForGuest bool
	// Mounts says that the sandbox has a mount namespace. Without one, a view has
	// only what Landlock can express.
	Mounts bool
	// Scratch says that a sandbox without mounts shares ScratchDirs with the host.
	Scratch bool
	// RootCaller says that the caller is root while its commands are not. A command then
	// has only the rights of a grant's owner, so the caller can read files that the
	// command cannot.
	RootCaller bool
	// Borrowed, if not nil, is whose rights such a command has in every grant, in place of
	// the rights of that grant's owner.
	Borrowed *ids.Owner
	// Overlays says that caches can be copy-on-write. WritesCache, if not nil, says whether
	// commands could then write to one.
	Overlays    bool
	WritesCache func(*Node) bool
	// OwnCaches is a host directory in which commands keep caches for later runs, or empty.
	OwnCaches string
	// Unconfined says that commands see all of the host's files, whatever the view has.
	Unconfined bool
	// NoUppers makes a copy-on-write workspace a copy, as it is without mounts.
	NoUppers bool
	// Image is the host directory of the root's top lower layer, or empty. Lower has them all.
	Image string
	Lower *lower.Stack
	// Dirs lists directories to create if the image lacks them.
	Dirs []string
}

// Policy is the part of a view that does not change between sandboxes.
type Policy struct {
	Config
	// Home is the private home directory. It is empty with an image. Without mounts it
	// is a placeholder for a directory that each sandbox creates.
	Home string

	base       Nodes
	homes      []string                // the caller's
	discovered func() *toolchain.Found // nil without toolchains
	envFiles   *envFileCache
	writable   *sync.Map // the set of each writableCache
	reader
}

// New prepares a view. Call AddFiles, if at all, before anything else.
func New(c Config) *Policy {
	p := &Policy{Config: c, base: Nodes{}, envFiles: new(envFileCache), writable: new(sync.Map)}
	for _, home := range []string{os.Getenv("HOME"), ids.Caller().Home} {
		home = path.Clean(home)
		if path.IsAbs(home) && home != "/" && !slices.Contains(p.homes, home) {
			p.homes = append(p.homes, home)
			if f, err := resolve(home); err == nil && f.path != "/" && !slices.Contains(p.homes, f.path) {
				p.homes = append(p.homes, f.path)
			}
		}
	}
	if c.Image == "" {
		maps.Copy(p.base, system())
		p.Home = p.chooseHome()
		if c.Spec.Toolchains {
			p.discovered = p.findToolchains()
		}
	}
	if !c.Mounts {
		return p
	}
	p.addBase(&Node{Path: "/dev/shm", Kind: Private, Mode: fs.ModeDir | fs.ModeSticky | 0o777})
	if c.Image == "" {
		p.addBase(&Node{Path: "/tmp", Kind: Private, Mode: fs.ModeDir | fs.ModeSticky | 0o777})
		p.addBase(&Node{Path: "/var/tmp", Kind: Private, Mode: fs.ModeDir | fs.ModeSticky | 0o777, Optional: true})
		p.addBase(&Node{Path: p.Home, Kind: Private, Mode: fs.ModeDir | 0o700})
		p.addRun()
	} else {
		p.addBase(&Node{Path: "/tmp", Kind: Dir, Mode: fs.ModeDir | fs.ModeSticky | 0o777})
	}
	for _, dir := range c.Dirs {
		dir = path.Clean(dir)
		if path.IsAbs(dir) && dir != "/" && p.base[dir] == nil {
			p.addBase(&Node{Path: dir, Kind: Dir, Mode: fs.ModeDir | 0o755})
		}
	}
	return p
}

// For returns the policy with the workspace and the grants of s. The base, the
// home directory and the toolchains stay as New chose them.
func (p *Policy) For(s *spec.Spec) *Policy {
	other := *p
	other.Spec = s
	return &other
}

// AddFiles adds generated files, by their path inside.
func (p *Policy) AddFiles(files map[string][]byte) {
	for name, content := range files {
		// The node is optional: if the host lacks the file, there is no mount point for
		// it, and no host content to hide.
		writable := p.Spec.DockerCompat && slices.Contains(NetworkFiles, name)
		p.addBase(&Node{Path: name, Kind: File, Mode: 0o644, Content: content, Optional: true, Writable: writable})
	}
}

func (p *Policy) addBase(n *Node) { p.base[n.Path] = n }

// chooseHome picks a path for the private home that overlaps no grant, since set-up must
// never create a mount point in a host directory.
func (p *Policy) chooseHome() string {
	const usual = "/home/sandbox"
	covers := func(dir string) bool { return pathname.Within(usual, dir) || pathname.Within(dir, usual) }
	if w := p.Spec.Workspace; w != nil && (covers(w.Dir) || w.At != "" && covers(w.At)) ||
		slices.ContainsFunc(p.Spec.Grants, func(g spec.Grant) bool { return g.At == "" && covers(g.Path) }) ||
		slices.ContainsFunc(p.Spec.Targets(), func(at string) bool { return at != usual && pathname.Within(usual, at) }) ||
		slices.ContainsFunc(p.homes, covers) {
		return "/.sandbox/home"
	}
	return usual
}

// CallerHome is the caller's home directory on the host, or empty.
func (p *Policy) CallerHome() string {
	if len(p.homes) == 0 {
		return ""
	}
	return p.homes[0]
}

// Base lists the nodes that depend on no grant.
func (p *Policy) Base() []*Node { return p.base.Sorted() }

// Fixed reports whether Base is the whole view.
func (p *Policy) Fixed() bool {
	return p.Spec.Workspace == nil && len(p.Spec.Grants) == 0 && p.discovered == nil
}
