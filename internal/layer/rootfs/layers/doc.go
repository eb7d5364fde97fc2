// Package layers reads and writes the layers of overlays, without mounting them.
//
// A layer is a directory. A character device 0:0 in it, a whiteout, hides the same name in
// the layers below, and a directory marked opaque hides the entries of its namesakes. The
// kernel's Documentation/filesystems/overlayfs.rst has the details.
//
// A [Stack] reads several layers as one. A [Copier] merges layers into a new one, and takes
// snapshots of a layer that commands are still writing. Layers are untrusted, so they are
// walked one component at a time, and no symlink is followed.
package layers
