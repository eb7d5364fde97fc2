package rootfs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/namespaces"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/toolchain"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/rootfs/warm"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// openCaches opens the workspace's lasting caches, if the policy has them, and returns the
// directory for view.Config.OwnCaches.
func (r *Root) openCaches() string {
	c, s := &r.config, r.config.Spec
	asked := c.Local.Caches
	if asked.Base == "" || s.Workspace == nil || s.Workspace.InImage {
		return ""
	}
	workspace := realPath(s.Workspace.Dir)
	if asked.Discard {
		if err := warm.Discard(asked.Base, workspace); err != nil && c.Local.Warn != nil {
			c.Local.Warn(fmt.Sprintf("this run has fresh caches, but the old ones stay: %v", err))
		}
		return ""
	}
	// A disk limit would count what earlier runs wrote. Commands with another user's ids cannot
	// get into the caller's directory.
	stranger := c.IDs.Kind == ids.Borrowed && c.commandsOwner() != ids.Owner{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	if !s.Toolchains || c.Image != nil || s.DiskLimit > 0 || stranger || writable(s, realPath(asked.Base), !c.Mounts) {
		return ""
	}
	// Commands that run as root itself could leave a set-id file there, unless seccomp refuses those.
	if ids.AnyRoot() && c.IDs.Kind != ids.Shifted && !namespaces.SetIDReachesRoot(s, spec.InForce{Namespaces: c.Mounts, NoUppers: c.NoUppers}) {
		return ""
	}
	caches, err := warm.Open(asked.Base, workspace)
	if err != nil { // as with a home that is missing or read-only
		return ""
	}
	r.caches = caches
	if c.IDs.Kind == ids.Shifted {
		return caches.OwnBy(c.commandsOwner())
	}
	return caches.Own()
}

// writable reports whether commands can write in or above a directory of the host.
func writable(s *spec.Spec, dir string, sharesScratch bool) bool {
	overlaps := func(grant string) bool { return pathname.Within(dir, grant) || pathname.Within(grant, dir) }
	return overlaps(realPath(s.Workspace.Dir)) || sharesScratch && s.HostScratch && view.ScratchOver(dir) != "" ||
		slices.ContainsFunc(slices.Concat(s.Grants, s.Landlock.Paths), func(g spec.Grant) bool {
			return g.Access == spec.ReadWrite && overlaps(realPath(g.Path))
		})
}

// realPath resolves the symlinks in as much of an absolute path as exists.
func realPath(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil || name == filepath.Dir(name) {
		return resolved
	}
	return filepath.Join(realPath(filepath.Dir(name)), filepath.Base(name))
}

// warmUppers returns the directory for the lasting upper layers of the caches, ready for a mount.
// It returns "" if they are to go with the sandbox.
func (f *Files) warmUppers() string {
	r := f.root
	if r.caches == nil || !f.Warm || !slices.ContainsFunc(f.View.Nodes, func(n *view.Node) bool { return n.Cache != "" }) {
		return ""
	}
	dir := r.caches.Uppers(r.config.commandsOwner())
	if dir == "" || f.removeMountState(dir) != nil {
		return ""
	}
	// Programs and settings that a command has put in a tool's home do not last.
	for _, n := range f.View.Nodes {
		if keep := toolchain.Lasting(n.Cache); keep != nil {
			upper := dir + "/" + mounts.CacheName(n)
			entries, _ := os.ReadDir(upper)
			for _, e := range entries {
				if !slices.Contains(keep, e.Name()) && f.remove(upper+"/"+e.Name()) != nil {
					return ""
				}
			}
		}
	}
	return dir
}

// ToolEnv returns PATH and the other variables of WithToolchains.
func (f *Files) ToolEnv() []string { return f.View.ToolEnv(f.Home()) }
