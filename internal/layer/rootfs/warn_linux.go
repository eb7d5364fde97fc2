package rootfs

import (
	"fmt"
	"os"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// WarnWithoutMounts tells the user where a sandbox without namespaces does less than its policy
// suggests. seen is from Survey. fellBack says that the policy asked for namespaces.
func (r *Root) WarnWithoutMounts(seen *view.View, fellBack bool) {
	warn, s := r.config.Local.Warn, r.config.Spec
	if warn == nil || s.Disabled {
		return
	}
	if fellBack && len(seen.Lost) > 0 {
		cure := ""
		if s.Workspace != nil && !s.CopyOnWrite() {
			cure = fmt.Sprintf("; %s protects those in the workspace", spec.WorkspaceCopyOnWrite)
		}
		warn(fmt.Sprintf("without namespaces, these are neither masked nor read-only: %s%s", changes.Some(seen.Lost), cure))
	}
	if os.Geteuid() != 0 {
		return
	}
	// Root's commands lose the capability with which root writes to other users' files.
	for _, n := range slices.Concat(seen.Nodes, seen.Copies) {
		if n.Shows() && n.Writable && !n.Optional && !permits(n, ids.Owner{GID: uint32(os.Getegid())}, 0o2) {
			warn(fmt.Sprintf("commands cannot write to %s, because without namespaces they run as root without its capabilities; "+
				"run as its owner (`--user %d:%d` in Docker)", n.Source, n.UID, n.GID))
		}
	}
}
