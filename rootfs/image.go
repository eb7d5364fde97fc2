package rootfs

import "github.com/sandbox/sandbox/internal/layer/rootfs/image"

// Image is a root file system, with its environment, user and working directory. Get
// one from [Dir], from package oci, or from a session's Save, and pass it to
// sandbox.WithOverlay, which rejects the zero Image. An Image needs no closing, and
// any number of sandboxes may use it at once.
type Image image.Image

// Dir returns the image in a directory: one that a session's Save wrote, or a plain
// root file system such as debootstrap makes. sandbox.New checks it.
//
// Sandboxes never write to its files, and the host must not change them while a
// sandbox uses them. A plain directory has no image configuration, so commands run
// in it as root. If it belongs to another user and the caller is not root, every
// sandbox.New makes a copy of what the caller can read. oci.Open makes that copy
// once, and keeps it in its store.
func Dir(path string) Image { return Image(image.Dir(path)) }

// String returns the image's directory.
func (im Image) String() string { return image.Image(im).Path() }
