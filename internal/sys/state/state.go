// Package state manages state directories, which hold what a sandbox writes to disk.
//
// Each lies directly in a base directory, such as /var/tmp, under a random name. No
// other user can create it first, and no shared parent directory is left behind.
//
// The process that creates a state directory holds a lock on it, which the kernel drops
// when the process dies. A directory that can be locked is therefore an orphan, and
// [Sweep] removes it. The exception is a command's work that a [Keeper] has marked to be
// kept.
package state

import (
	"os"
	"path/filepath"
)

// The entries of a state directory that hold a command's work, each as the upper
// layer of an overlay.
const (
	WorkspaceUpper = "workspace"
	RootUpper      = "root"
	GitUpper       = "git"     // a git directory outside the workspace
	PrivateUpper   = "private" // the home and the temporary directories, once they are on disk
	// Checkpointed holds the first three again, with what was written before the last checkpoint.
	Checkpointed = "checkpointed"
)

// Locate returns the path to give a user for one part of the work that is kept in dir, such as
// WorkspaceUpper. That is dir itself while some of the work lies beneath Checkpointed, because a
// process that is killed leaves it there.
func Locate(dir, part string) string {
	if _, err := os.Lstat(filepath.Join(dir, Checkpointed)); err == nil {
		return dir
	}
	return filepath.Join(dir, part)
}

// Root is a base directory that new state directories go in.
type Root struct{ base string }

// Base is the directory's absolute path, with symlinks resolved.
func (r *Root) Base() string { return r.base }
