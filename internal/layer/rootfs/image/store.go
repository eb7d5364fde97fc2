package image

import "time"

// Store is a user's directory of unpacked images, shared by its processes:
//
//	version      the format version
//	images/HEX/  an image directory for each digest
//	names/HEX    what a reference or an archive last resolved to
//	tmp/         images being unpacked, downloads and locks
//
// Each image is added and removed by one rename, so no process sees half of one.
type Store struct{ dir string }

// Name ties a reference, for one platform, to a digest.
type Name struct {
	Ref      string `json:"ref"`
	Platform string `json:"platform"`
	Stamp    string `json:"stamp,omitempty"` // changes when a local file does
	Digest   string `json:"digest"`
	// Index is the digest of the multi-platform index that led to Digest. It may be
	// empty even if there was one, which only costs an extra fetch of the manifest.
	Index string `json:"index,omitempty"`
}

// Info describes a stored image.
type Info struct {
	Digest   string
	Refs     []string
	Size     int64
	LastUsed time.Time
	InUse    bool
}
