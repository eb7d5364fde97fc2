// Package image keeps root file systems on disk, ready to be an overlay's one
// lower layer.
//
// An image directory, whether in the store or written by [Save], holds:
//
//	sandbox-image.json  the manifest
//	rootfs/             the tree, all layers flattened
//	owners              the true owner of each path that is not root's
//	variants/           image directories of the same tree for other id maps
//
// The owners on disk have to match the sandbox's id map. A map may have only one
// id, so the owners that the image specifies are recorded in a separate file.
//
// The directory has mode 0700, because the tree holds setuid programs that other
// users must not run. If the directory belongs to another user, rootfs has that
// mode instead. A shared lock on the directory marks the image as in use.
package image

import (
	"context"
	"errors"
	"path/filepath"
	"sync"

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

// The default Limits.
const (
	DefaultBytes   = 128 << 30
	DefaultEntries = 2_000_000
)

// Lease is an image prepared for one sandbox user. The image cannot be pruned until the
// lease is released.
type Lease struct {
	Dir        string // the lower directory, with symlinks resolved
	Env        []string
	WorkingDir string // absolute and clean, or empty
	User
	Map    ids.Map // the map that Dir's owners suit
	Config Config
	Digest string // empty for a plain directory: see Key

	borrowed *ids.Owner // see AcquireAs
	source   tree
	once     sync.Once
	cleanup  []func()
}

// Release ends the lease. It may be called more than once.
func (l *Lease) Release() {
	l.once.Do(func() {
		for _, undo := range l.cleanup {
			undo()
		}
	})
}

// tree is a root file system on disk, with what is needed to find its true owners.
type tree struct {
	dir    string
	owners string  // the owners file; empty for a plain directory
	m      ids.Map // gives access to every file
}

// Upper is the upper layer of an overlay.
type Upper struct {
	Dir string // on the host
	At  string // where the overlay is mounted in the sandbox
}
