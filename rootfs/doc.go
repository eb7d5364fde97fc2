// Package rootfs describes a sandbox's files: the image at its root, and its
// workspace.
//
// # Run in an image
//
// Pass an [Image] to sandbox.WithOverlay. [Dir] opens a root directory or a saved
// session. Package oci opens registry references and archives.
//
// # Place the workspace
//
// [At], [CopyOnWrite], [Copy], [InImage], [Commits] and [WritableGit] are options of
// sandbox.WithWorkspace.
//
// # Review changes before applying them
//
// With [CopyOnWrite], the host's directory stays as it is. A session's Changes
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
// The sandbox takes no snapshot of the host's directory. A path that both the host
// and a command change during a session is a conflict in [Changes.Apply]. Owners,
// times, hard links and extended attributes are not applied. One [Changes] holds at
// most 1,000,000 paths and 16 GiB, not counting the holes of sparse files.
package rootfs
