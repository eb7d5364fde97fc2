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
	"time"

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
	pinned, _ := s.pins()
	var all []Info
	for _, e := range entries {
		info := Info{Digest: "sha256:" + e.Name()}
		dir := s.Dir(info.Digest)
		if dir == "" || isStep(dir) {
			continue
		}
		info.Refs = slices.Compact(slices.Sorted(slices.Values(refs[info.Digest])))
		// A damaged image is listed all the same, so that it can be pruned.
		if m, err := readManifest(dir); err == nil {
			info.Size = m.size(dir)
		}
		if st, err := os.Stat(filepath.Join(dir, manifestName)); err == nil {
			info.LastUsed = st.ModTime()
		}
		held, err := flock.TryPath(dir, unix.O_DIRECTORY, flock.Exclusive)
		info.InUse = pinned[dir] || errors.Is(err, unix.EWOULDBLOCK)
		if err == nil {
			held.Release()
		}
		all = append(all, info)
	}
	slices.SortStableFunc(all, func(a, b Info) int { return b.LastUsed.Compare(a.LastUsed) })
	return all, ctx.Err()
}

// Size returns about how many bytes the store's images take, with each layer counted once.
func (s *Store) Size() (bytes int64) {
	for _, dir := range s.sums(layersName) {
		if l, err := s.readLayer(filepath.Base(dir)); err == nil {
			trees, _ := os.ReadDir(filepath.Join(dir, treesName))
			bytes += l.PackBytes + l.Cost.Bytes*int64(len(trees))
		}
	}
	for _, dir := range s.sums("images") {
		if m, err := readManifest(dir); err == nil && len(m.Layers) == 0 {
			bytes += m.size(dir)
		}
	}
	return bytes
}

// size returns the bytes of an image's files, in each of the trees that version 1 has.
func (m *manifest) size(dir string) int64 {
	variants, _ := os.ReadDir(filepath.Join(dir, variantsName))
	return m.Bytes * int64(1+len(variants))
}

func isStep(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, stepName))
	return err == nil
}

// sums returns the paths of the entries that the store has made in one of its directories. Other
// names are skipped, in case the directory is not a store at all.
func (s *Store) sums(sub string) (paths []string) {
	entries, _ := os.ReadDir(s.path(sub))
	for _, e := range entries {
		if isSum(e.Name()) {
			paths = append(paths, s.path(sub, e.Name()))
		}
	}
	return paths
}

// names returns the records by their paths.
func (s *Store) names() map[string]Name {
	all := map[string]Name{}
	for _, path := range s.sums("names") {
		all[path] = readName(path)
	}
	return all
}

// Remove removes an image, unless it is leased, pinned or gone.
func (s *Store) Remove(ctx context.Context, digest string) (bool, error) {
	gone, err := s.removeUnpinned(s.Dir(digest))
	if err != nil {
		err = fmt.Errorf("image %s: %w", digest, err)
	}
	return gone, err
}

// removeIdle removes a directory of the store unless it is locked or gone. needed, if not nil, can
// still save it once nobody else can take it.
func removeIdle(dir string, needed func() bool) (bool, error) {
	held, err := flock.TryPath(dir, unix.O_DIRECTORY, flock.Exclusive)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer held.Release()
	if needed != nil && needed() {
		return false, nil
	}
	// It is renamed within its own directory, which needs no free block. A full
	// disk is the usual reason to prune.
	trash := state.Orphan(filepath.Dir(dir))
	if err := os.Rename(dir, trash); err != nil {
		return false, err
	}
	return true, state.Remove(trash, ids.For(0, 0, true))
}

// removeLayers removes the layers that no image lists, and that nothing holds.
func (s *Store) removeLayers(ctx context.Context) (first error) {
	read, listed := map[string]bool{}, map[string]bool{}
	update := func() {
		for _, dir := range s.sums("images") {
			if read[dir] {
				continue
			}
			m, err := readManifest(dir)
			if err != nil {
				// Unless the manifest is damaged, it may list any layer.
				if errno, ok := errors.AsType[unix.Errno](err); ok && errno != unix.ENOENT {
					first = cmp.Or(first, err)
				}
				continue
			}
			read[dir] = true
			for _, l := range m.Layers {
				listed[l.ID] = true
			}
		}
	}
	update()
	for _, dir := range s.sums(layersName) {
		if id := filepath.Base(dir); !listed[id] && first == nil {
			// A builder holds its layers until its image is stored, so the images are read again.
			_, err := removeIdle(dir, func() bool { update(); return listed[id] || first != nil })
			first = cmp.Or(first, err, ctx.Err())
		}
	}
	return first
}

// Tidy removes the steps and caches of builds that have not been used for unusedFor. It then
// removes the layers and names without an image, and what dead processes left.
func (s *Store) Tidy(ctx context.Context, unusedFor time.Duration) error {
	var first error
	removeOld := func(dir, stamped string) {
		if info, err := os.Stat(stamped); ctx.Err() == nil && (err != nil || unusedFor == 0 || time.Since(info.ModTime()) >= unusedFor) {
			_, err := removeIdle(dir, nil)
			first = cmp.Or(first, err)
		}
	}
	for _, sub := range []string{"tmp", "images", layersName, "caches"} {
		state.Sweep(s.path(sub))
	}
	for _, dir := range s.sums("images") {
		if isStep(dir) {
			removeOld(dir, filepath.Join(dir, manifestName))
		}
	}
	for _, dir := range s.sums("caches") {
		removeOld(dir, dir)
	}
	first = cmp.Or(first, s.removeLayers(ctx))
	for sub, target := range map[string]func(string) string{"steps": s.Dir, "diffs": func(id string) string { return s.path(layersName, id) }} {
		for _, link := range s.sums(sub) {
			if name, err := os.Readlink(link); err == nil {
				if _, err := os.Lstat(target(name)); errors.Is(err, fs.ErrNotExist) {
					os.Remove(link)
				}
			}
		}
	}
	_, lapsed := s.pins()
	for _, pin := range lapsed {
		os.Remove(pin)
	}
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
