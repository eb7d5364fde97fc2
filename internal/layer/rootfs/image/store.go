package image

import "time"

// Store is a user's directory of unpacked images, shared by its processes:
//
//	version      the format version
//	images/HEX/  a manifest for each digest
//	layers/HEX/  the layers that those list
//	diffs/HEX    which layer was unpacked from a stream
//	names/HEX    what a reference or an archive last resolved to
//	steps/HEX    which image a step of a build has made
//	caches/HEX/  the cache mounts of builds
//	pins/HEX     which image a lasting session or a saved checkpoint needs
//	tmp/         images being unpacked, downloads and locks
//
// Each image and layer is added and removed by one rename, so no process sees half of one.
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

// StoreOf opens the store that some options of package oci name, and returns their platform too.
// That package's settings are private, so their type is inferred.
func StoreOf[Option ~func(*T) error, T any, P interface {
	*T
	StoreAndPlatform() (dir, platform string)
}](opts []Option) (*Store, string, error) {
	settings := P(new(T))
	for _, opt := range opts {
		if err := opt(settings); err != nil {
			return nil, "", err
		}
	}
	dir, platform := settings.StoreAndPlatform()
	s, err := OpenStore(dir, true)
	return s, platform, err
}
