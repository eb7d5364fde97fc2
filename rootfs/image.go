package rootfs

import "github.com/sandbox/sandbox/internal/layer/rootfs/image"

// Image is a root file system, with the environment, user and working folder
// that go with it. Get one from [Dir], from package oci, or from a session's
// Save, and pass it to sandbox.WithOverlay. It holds nothing open, and any
// number of sandboxes may use it at once. The zero Image is an error there.
type Image image.Image

// Dir returns the image in a folder: one that a session's Save wrote, or a
// plain root file system such as debootstrap makes. sandbox.New checks it.
//
// Sandboxes never write to the files, and the host must not while one uses
// them. A plain folder has no configuration, so commands run as its root. If it
// belongs to another user and the caller is not root, each sandbox.New copies
// what the caller can read of it; oci.Open keeps such a copy in its store.
func Dir(path string) Image { return Image(image.Dir(path)) }

// String returns the image's folder.
func (im Image) String() string { return image.Image(im).Path() }
