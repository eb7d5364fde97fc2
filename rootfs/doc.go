// Package rootfs describes a sandbox's files: the image at its root, and its
// workspace.
//
// # Run in an image
//
// An [Image] goes to sandbox.WithOverlay. [Dir] opens a root folder or a saved
// session. Package oci opens registry references and archives.
//
// # Place the workspace
//
// [At], [CopyOnWrite], [InImage] and [WritableGit] are options of
// sandbox.WithWorkspace.
//
// # Review changes before they land
//
// With [CopyOnWrite], the host's folder stays as it is. A session's Changes
// method returns what commands wrote, to list, to print as a patch, or to apply:
//
//	changes, err := session.Changes(ctx)
//	...
//	err = changes.Diff(os.Stdout)
//	...
//	err = changes.Apply(ctx)
//
// # Limits
//
// The host's folder is not a snapshot: what the host changes during a session is
// a conflict in [Changes.Apply]. Owners, times, hard links and extended attributes
// are not applied. One [Changes] holds at most 1,000,000 paths and 16 GiB,
// not counting holes.
package rootfs
