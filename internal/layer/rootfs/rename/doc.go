// Package rename lets commands rename any directory of a sandbox's overlays.
//
// Overlayfs refuses with EXDEV to rename a directory that a lower layer has, unless it
// is mounted with redirect_dir, which a user namespace does not allow. See "Renaming
// directories" in the kernel's Documentation/filesystems/overlayfs.rst.
//
// So the seccomp supervisor shows each rename to [Assistant.Prepare] first. If the call
// names such a directory, Prepare rebuilds it in the upper layer, under the same name.
// The call then continues, and the kernel judges it as it would any other.
//
// # Rebuilding
//
// The deepest directories come first, one at a time:
//
//  1. Copy the directory's files up, in place. This takes the time and the space.
//  2. Make a directory NAME.renaming-XXXXXXXX beside it, with the same attributes.
//  3. Move the entries there, and rename the new directory over the empty one.
//
// Outside step 3 the tree looks as it did, so a failure needs only that step undone. If
// the sandbox is killed during it, each entry is in one of the two directories.
//
// # Rights
//
// A command can change the call's paths, and the files, at any moment. So nothing that
// the caller's process reads here decides what is allowed. Every change that needs
// permission is made by a child of the helper, with the command's user and under
// Landlock. It starts from a descriptor of the overlay, and neither follows a symlink nor
// enters a mount. The child is in the sandbox's mount namespace, where the kernel refuses
// to move a mount point, so a mask cannot be separated from the path that it covers.
package rename
