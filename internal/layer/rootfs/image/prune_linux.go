package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// List describes the stored images, the last used first.
func (s *Store) List(ctx context.Context) ([]Info, error) {
	entries, err := os.ReadDir(s.path("images"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	refs := map[string][]string{}
	for _, n := range s.names() {
		refs[n.Digest] = append(refs[n.Digest], n.Ref)
	}
	var all []Info
	for _, e := range entries {
		info := Info{Digest: "sha256:" + e.Name()}
		dir := s.Dir(info.Digest)
		if dir == "" {
			continue
		}
		info.Refs = slices.Compact(slices.Sorted(slices.Values(refs[info.Digest])))
		// A damaged image is listed all the same, so that it can be pruned.
		if m, err := readManifest(dir); err == nil {
			variants, _ := os.ReadDir(filepath.Join(dir, variantsName))
			info.Size = m.Bytes * int64(1+len(variants))
		}
		if st, err := os.Stat(filepath.Join(dir, manifestName)); err == nil {
			info.LastUsed = st.ModTime()
		}
		held, err := flock.TryPath(dir, unix.O_DIRECTORY, flock.Exclusive)
		info.InUse = errors.Is(err, unix.EWOULDBLOCK)
		if err == nil {
			held.Release()
		}
		all = append(all, info)
	}
	slices.SortStableFunc(all, func(a, b Info) int { return b.LastUsed.Compare(a.LastUsed) })
	return all, ctx.Err()
}

// names returns the records by their paths.
func (s *Store) names() map[string]Name {
	entries, _ := os.ReadDir(s.path("names"))
	all := map[string]Name{}
	for _, e := range entries {
		// Tidy deletes the files returned here. Other names are skipped, in case the
		// directory is not a store at all.
		if path := s.path("names", e.Name()); isSum(e.Name()) {
			all[path] = readName(path)
		}
	}
	return all
}

// Remove removes an image, unless it is leased or gone.
func (s *Store) Remove(ctx context.Context, digest string) (bool, error) {
	dir := s.Dir(digest)
	held, err := flock.TryPath(dir, unix.O_DIRECTORY, flock.Exclusive)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer held.Release()
	// The image is renamed within its own directory, which needs no free block. A full
	// disk is the usual reason to prune.
	trash := state.Orphan(s.path("images"))
	if err := os.Rename(dir, trash); err != nil {
		return false, err
	}
	if err := state.Remove(trash, ids.For(0, 0, true)); err != nil {
		return true, fmt.Errorf("image %s: %w", digest, err)
	}
	return true, nil
}

// Tidy removes names without an image, and what dead processes left.
func (s *Store) Tidy(ctx context.Context) error {
	state.Sweep(s.Temp())
	state.Sweep(s.path("images"))
	var first error
	for path, n := range s.names() {
		if _, err := os.Stat(s.Dir(n.Digest)); errors.Is(err, fs.ErrNotExist) {
			if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
				first = cmp.Or(first, err)
			}
		}
	}
	entries, _ := os.ReadDir(s.Temp())
	for _, e := range entries {
		if dir := s.path("tmp", e.Name()); strings.HasPrefix(e.Name(), "claim-") {
			if held, err := flock.TryPath(dir, unix.O_DIRECTORY, flock.Exclusive); err == nil {
				os.Remove(dir)
				held.Release()
			}
		}
	}
	return first
}
