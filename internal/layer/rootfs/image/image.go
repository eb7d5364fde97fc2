// Package image keeps root file systems on disk, as layers that are ready to be an overlay's
// lower directories.
//
// An image is a directory with a manifest, sandbox-image.json, that lists its layers. The [Store]
// keeps each layer once for all its images. A saved image has them under layers/, by position.
// A layer's directory holds:
//
//	pack               all of the layer in one file
//	trees/MAP/rootfs/  its files and whiteouts, with owners that suit one id map
//	trees/MAP/index    its entries, with the owners and attributes that the image gives them
//	trees/MAP/tree.json
//
// The pack is the truth, and any tree can be made again from it. That is what makes [Save] both
// cheap and self-contained: it links one pack for each layer, and sandboxes borrow the store's
// trees for as long as those last. Linking the files themselves would cost a call for each, and
// commands would see the extra links, for which gzip refuses a file.
//
// In version 1, an image had one tree in rootfs/, its true owners in a file, and trees for other
// id maps in variants/.
//
// Layers' directories have mode 0700, because the trees hold setuid programs that other
// users must not run. A shared lock on an image's directory, or on a layer's, marks it as in use.
package image

import (
	"context"
	"errors"
	"path/filepath"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/rootfs/lower"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Image names either an image directory, or a plain directory that holds a root file
// system.
type Image struct {
	path   string
	refill *func(context.Context) error // a pointer keeps Image comparable
}

// ErrZero is the error for the zero Image.
var ErrZero = errors.New("empty rootfs.Image: make one with rootfs.Dir or oci.Open")

// Dir returns the image at path, which Acquire will check.
func Dir(path string) Image {
	if abs, err := filepath.Abs(path); err == nil && path != "" {
		path = abs
	}
	return Image{path: path}
}

// Stored returns an image of the store. Acquire calls refill if it was pruned.
func Stored(path string, refill func(context.Context) error) Image { return Image{path, &refill} }

// Path is the image's directory, and empty for the zero Image.
func (im Image) Path() string { return im.path }

// Limits bound what an image may unpack to.
type Limits struct {
	Bytes   int64 // of all files in all layers
	Entries int
}

// MaxLayers is the most layers that an image may have.
const MaxLayers = 1024

// The default Limits.
const (
	DefaultBytes   = 128 << 30
	DefaultEntries = 2_000_000
)

// Lease is an image prepared for one sandbox user. The image cannot be pruned until the
// lease is released.
type Lease struct {
	Lower      *lower.Stack
	Env        []string
	WorkingDir string // absolute and clean, or empty
	User
	Map    ids.Map // the map that Lower's owners suit
	Config Config
	Digest string // empty for a plain directory: see Key

	borrowed *ids.Owner // see AcquireAs
	image    *opened
	once     sync.Once
}

// Release ends the lease. It may be called more than once.
func (l *Lease) Release() {
	l.once.Do(l.image.release)
}

// Upper is the upper layer of an overlay.
type Upper struct {
	Dir string // on the host
	At  string // where the overlay is mounted in the sandbox
}
