// Package rootfs is the layer that decides which files a sandbox has, and where its
// writes go. Its row of a report is the one named "overlay".
//
// A [Root] holds what all of a policy's sandboxes share, and [Files] what belongs to
// one of them. They put the packages beneath this one together:
//
//   - view works out what a command sees, from the grants and the host's files.
//   - mounts turns that view into the steps that build a root.
//   - image provides the lower directory of a root that is an image.
//   - changes reads what commands wrote to an overlay, and applies it to the host.
//   - workcopy keeps a private copy of the workspace, in place of an overlay.
//   - disklimit measures what commands write.
//
// A sandbox with namespaces gets its files by mounts (mounted_linux.go). One without
// them uses the host's file system, with a private home and temporary directory
// (unmounted_linux.go), and Landlock enforces the same view.
package rootfs
