package oci

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

// Info describes a stored image.
type Info struct {
	// Digest is that of the manifest; for a docker save archive, of the
	// configuration; for a tarball, of the file.
	Digest   string    `json:"digest"`
	Refs     []string  `json:"refs"` // references and paths that last led to it
	Size     int64     `json:"size"` // bytes of files in all its layers, some of which others may share
	LastUsed time.Time `json:"last_used"`
	InUse    bool      `json:"in_use"` // by a Sandbox of any process, a lasting session or a saved checkpoint
}

// List describes the stored images, the last used first.
func List(ctx context.Context, opts ...Option) ([]Info, error) {
	_, all, err := list(ctx, opts)
	if err != nil {
		return nil, spec.Prefix(fmt.Errorf("list images: %w", err))
	}
	return all, nil
}

func list(ctx context.Context, opts []Option) (*image.Store, []Info, error) {
	o, err := gather(opts)
	if err != nil {
		return nil, nil, err
	}
	store, err := image.OpenStore(o.store, false)
	if err != nil {
		return nil, nil, err
	}
	found, err := store.List(ctx)
	all := make([]Info, len(found))
	for i, info := range found {
		all[i] = Info(info)
	}
	return store, all, err
}

// Prune removes the images that are not in use and have not been for unusedFor,
// which counts in minutes and may be 0. The cached steps and cache mounts of builds go by the same
// rule. It also removes the layers that nothing needs any more, and whatever interrupted pulls
// left. It returns the images that it removed, also beside an error.
func Prune(ctx context.Context, unusedFor time.Duration, opts ...Option) ([]Info, error) {
	removed, err := prune(ctx, unusedFor, opts)
	if err != nil {
		err = spec.Prefix(fmt.Errorf("prune images: %w", err))
	}
	return removed, err
}

func prune(ctx context.Context, unusedFor time.Duration, opts []Option) (removed []Info, err error) {
	store, all, err := list(ctx, opts)
	if err != nil {
		return nil, err
	}
	for _, info := range all {
		if unusedFor > 0 && time.Since(info.LastUsed) < unusedFor {
			continue
		}
		gone, err := store.Remove(ctx, info.Digest)
		if gone {
			info.InUse = false
			removed = append(removed, info)
		}
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return removed, err
		}
	}
	return removed, store.Tidy(ctx, unusedFor)
}
