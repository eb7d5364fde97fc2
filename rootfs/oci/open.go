package oci

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/rootfs"
)

// ErrNotStored says that [PullNever] kept Open from fetching an image.
var ErrNotStored = errors.New("not in the store, and pulling is off")

// Open returns the image that ref names, unpacking it into the store if need be.
//
// A ref that starts with "/" or "." is a path. So is one without a tag that
// ends like a tar archive's name, or that names, without symlinks, a directory which
// holds an image or a root file system. Anything else is a registry reference,
// as for docker pull. PATH:NAME picks one image of an archive or layout that
// holds several. Archives may be compressed with gzip, zstd, xz or bzip2.
//
// If the image is pruned before sandbox.New takes it, New fetches it again.
func Open(ctx context.Context, ref string, opts ...Option) (rootfs.Image, error) {
	img, err := open(ctx, ref, opts)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = fmt.Errorf("%w; prune the store, or keep it on a larger disk", err)
	}
	if err != nil {
		return rootfs.Image{}, spec.Prefix(fmt.Errorf("image %q: %w", ref, err))
	}
	return rootfs.Image(img), nil
}

func open(ctx context.Context, ref string, opts []Option) (image.Image, error) {
	o, err := gather(opts)
	if err != nil {
		return image.Image{}, err
	}
	if ref == "" {
		return image.Image{}, errors.New("no reference given")
	}
	path, pick, local := splitPath(ref)
	if local {
		path, err = filepath.Abs(path)
		if err != nil {
			return image.Image{}, err
		}
		info, err := os.Stat(path)
		if err != nil {
			return image.Image{}, err
		}
		if info.IsDir() && !isLayout(path) && pick == "" && !image.Foreign(path) {
			return image.Dir(path), nil
		}
	}
	// When fetch refills a pruned image it is given the image's digest, because the tag
	// may have moved since.
	fetch := func(ctx context.Context, o *options, digest string) (string, string, error) {
		store, err := image.OpenStore(o.store, true)
		if err != nil {
			return "", "", err
		}
		u := unpacker{o, store}
		if local {
			digest, err = u.fromPath(ctx, path, pick)
		} else {
			digest, err = u.fromRegistry(ctx, ref, digest)
		}
		return digest, store.Dir(digest), err
	}
	digest, dir, err := fetch(ctx, o, "")
	if err != nil {
		return image.Image{}, err
	}
	quiet := *o
	quiet.progress, quiet.store = nil, filepath.Dir(filepath.Dir(dir))
	return image.Stored(dir, func(ctx context.Context) error {
		again, _, err := fetch(ctx, &quiet, digest)
		if err == nil && again != digest {
			err = errors.New("it has changed")
		}
		if err != nil {
			return fmt.Errorf("it was pruned, and %q cannot replace it: %w", ref, err)
		}
		return nil
	}), nil
}

// splitPath reports whether ref is a path instead of a registry reference, and splits
// off the ":NAME" after it. A reference with a tag never becomes a path because of what
// is in the working directory, which a sandbox may have written to.
func splitPath(ref string) (path, pick string, ok bool) {
	if !image.IsPath(ref) {
		tagged := strings.Contains(ref, ":")
		holds := func(name string) bool { return exists(filepath.Join(ref, name)) }
		return ref, "", !tagged && !throughLink(ref) && slices.ContainsFunc([]string{"sandbox-image.json", "oci-layout", "usr", "etc", "bin/sh"}, holds)
	}
	for end := len(ref); end > 0; end = strings.LastIndexByte(ref[:end], ':') {
		if exists(ref[:end]) {
			return ref[:end], strings.TrimPrefix(ref[end:], ":"), true
		}
	}
	return ref, "", true
}

// throughLink reports whether name leads through a symlink. A command could create one
// named like an image, and so turn any host directory into the image.
func throughLink(name string) bool {
	real, err := filepath.EvalSymlinks(name)
	return err == nil && real != filepath.Clean(name)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isLayout(dir string) bool {
	return exists(filepath.Join(dir, "oci-layout")) && exists(filepath.Join(dir, "index.json"))
}
