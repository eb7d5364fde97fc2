// Package state keeps the folders that sandboxes write to on disk.
//
// Each folder lies directly in a base folder under a name that cannot be
// guessed, so no other user can make it first and no shared parent is left
// behind. Its maker holds a lock on it, which the kernel drops at the maker's
// death: a folder that can be locked is an orphan. Orphans are swept, except for
// the work in those that a [Keeper] keeps.
package state

// The entries of a state directory that hold a command's work, each as the upper
// layer of an overlay.
const (
	WorkspaceUpper = "workspace"
	RootUpper      = "root"
	GitUpper       = "git" // a git directory outside the workspace
)

// Root is a base folder that new state folders go in.
type Root struct{ base string }

// Base is the folder's absolute path, free of links.
func (r *Root) Base() string { return r.base }
