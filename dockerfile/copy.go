package dockerfile

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/patternmatcher"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// transfer is a COPY or an ADD, with its variables expanded.
type transfer struct {
	instructions.SourcesAndDest
	from, chown, chmod string
	excludes           []string
	parents            bool
	add                *instructions.AddCommand // nil for COPY

	setMode func(*tar.Header)
	owner   ids.Owner
	sources []source
	closers []func()
}

func (t *transfer) close() {
	for _, release := range t.closers {
		release()
	}
}

// copy carries out a COPY or an ADD.
func (s *stage) copy(ctx context.Context, t *transfer) (err error) {
	defer t.close()
	if t.setMode, err = parseMode(t.chmod); err != nil {
		return err
	}
	if t.DestPath == "" || slices.Contains(t.SourcePaths, "") {
		return errors.New("a path is empty")
	}
	// An image and a download with a checksum are known without a look at their files.
	var known, content string
	switch {
	case t.from != "":
		origin, err := s.origin(ctx, t.from)
		if err != nil {
			return err
		}
		known = origin.id
	case t.add != nil && t.add.Checksum != "":
		if len(t.SourcePaths) != 1 || !isURL(t.SourcePaths[0]) {
			return errors.New("--checksum needs a single URL as the source")
		}
		known = t.add.Checksum
	default:
		if err := s.findSources(ctx, t); err != nil {
			return err
		}
		if content, err = digest(ctx, t.sources); err != nil {
			return err
		}
	}
	key := keyOf("copy", s.files.id, known, content, s.absolute(t.DestPath), t.chown, t.chmod,
		fmt.Sprintf("%q %#v %q", t.SourcePaths, t.SourceContents, t.excludes), fmt.Sprint(t.intoDir(), t.parents, t.unpacks(true), t.unpacks(false)))
	return s.cached(ctx, key, func(key string) (image.Image, error) {
		if known != "" {
			if err := s.findSources(ctx, t); err != nil {
				return image.Image{}, err
			}
		}
		base, err := openImage(ctx, s.files.Image)
		if err != nil {
			return image.Image{}, err
		}
		defer base.Close()
		if t.owner, err = lookUpOwner(base, t.chown); err != nil {
			return image.Image{}, err
		}
		return s.extend(ctx, key, base, t.owner, func(d *destination) error {
			return visitAll(ctx, t.sources, content, func(src source) (visitor, error) { return t.placer(ctx, d, s.absolute(t.DestPath), src) })
		})
	})
}

// intoDir reports whether the destination is spelt as a directory.
func (t *transfer) intoDir() bool {
	last := t.DestPath[strings.LastIndexByte(t.DestPath, '/')+1:]
	return t.parents || last == "" || last == "." || last == ".."
}

// unpacks reports whether an archive is to be unpacked. By default ADD does so for all but downloads.
func (t *transfer) unpacks(download bool) bool {
	if t.add != nil && t.add.Unpack != nil {
		return *t.add.Unpack
	}
	return t.add != nil && !download
}

func (s *stage) findSources(ctx context.Context, t *transfer) error {
	from, where := s.context, "the context"
	if t.from != "" {
		origin, err := s.origin(ctx, t.from)
		if err != nil {
			return err
		}
		files, err := openImage(ctx, origin.Image)
		if err != nil {
			return err
		}
		from, where, t.closers = files, t.from, append(t.closers, files.Close)
	}
	for _, pattern := range t.SourcePaths {
		var err error
		switch {
		case t.add != nil && isGit(pattern):
			err = errGit
		case t.add != nil && isURL(pattern):
			err = s.addDownload(ctx, t, pattern)
		case isURL(pattern):
			err = errors.New("COPY takes no URL; use ADD")
		default:
			err = t.addMatches(ctx, from, where, pattern)
		}
		if err != nil {
			return err
		}
	}
	for _, document := range t.SourceContents {
		t.sources = append(t.sources, documentSource(document))
	}
	return nil
}

func (t *transfer) addMatches(ctx context.Context, from tree, where, pattern string) error {
	matches, err := match(ctx, from, where, pattern, t.parents)
	if err != nil {
		return err
	}
	for _, src := range matches {
		// --exclude starts at a directory that is copied, and sees only the name of a file.
		excluded := false
		if src.file.isDir() {
			src.tree, err = exclude(src.tree, src.path, t.excludes)
		} else {
			excluded, err = patternmatcher.MatchesOrParentMatches(src.name, t.excludes)
		}
		if err != nil {
			return fmt.Errorf("--exclude: %w", err)
		}
		if src.unpack = t.unpacks(false); !excluded {
			t.sources = append(t.sources, src)
		}
	}
	return nil
}

// placer returns the visitor that writes a source's files.
func (t *transfer) placer(ctx context.Context, d *destination, dest string, src source) (visitor, error) {
	if src.unpack && isArchive(src) {
		return func(_ tar.Header, content io.Reader) error { return t.unpack(ctx, d, dest, content) }, nil
	}
	top, there, err := resolve(d, dest)
	if err != nil {
		return nil, err
	}
	switch {
	case src.file.isDir() && !t.parents:
	case t.intoDir() || there.isDir():
		if src.name == "" && !t.parents {
			return nil, errors.New("the URL names no file, so the destination must")
		}
		top = path.Join(top, src.name)
	case len(t.sources) > 1:
		return nil, fmt.Errorf("there are several sources, so the destination must be a directory: write %s/", t.DestPath)
	}
	return func(h tar.Header, content io.Reader) error {
		if h.Name == "" && h.Typeflag == tar.TypeDir && !t.parents {
			// What a directory holds is copied, and not the directory itself.
			if there != nil {
				_, err := d.makeDir(top)
				return err
			}
			h = tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: h.ModTime}
		}
		if h.Typeflag == tar.TypeLink {
			h.Linkname = path.Join(top, h.Linkname)
		}
		t.adjust(&h)
		return d.put(path.Join(top, h.Name), h, content)
	}, nil
}

// adjust applies --chown and --chmod.
func (t *transfer) adjust(h *tar.Header) {
	if t.chown != "" {
		h.Uid, h.Gid = int(t.owner.UID), int(t.owner.GID)
	}
	if h.Typeflag != tar.TypeSymlink {
		t.setMode(h)
	}
}
