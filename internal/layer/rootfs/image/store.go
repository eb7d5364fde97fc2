package image

import "time"

// Store is a user's folder of unpacked images, shared by its processes:
//
//	version      the format version
//	images/HEX/  an image folder for each digest
//	names/HEX    what a reference or an archive last resolved to
//	tmp/         state folders of images on their way in or out
//
// Everything arrives and leaves by one rename.
type Store struct{ dir string }

// Name ties a reference, for one platform, to a digest.
type Name struct {
	Ref      string `json:"ref"`
	Platform string `json:"platform"`
	Stamp    string `json:"stamp,omitempty"` // changes when a local file does
	Digest   string `json:"digest"`
	// Index is the digest of the index that led to Digest. It may be missing even
	// where there is one, which costs only a fetch of the manifest.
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
