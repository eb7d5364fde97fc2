package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// source is one layer's files on disk, with what is needed to find their true owners. A plain
// directory has neither an index nor an owners file.
type source struct {
	dir    string
	index  string
	owners string // in version 1
}

// records visits the layer's entries, from its index or else from a walk.
func (s source) records(ctx context.Context, visit func(position int, r *record) error) error {
	if s.index != "" {
		data, err := readBounded(s.index, maxIndex)
		if err != nil {
			return err
		}
		return decodeIndex(data, visit)
	}
	position, linked := 0, map[string]int{}
	return s.walk(ctx, s.owners == "", func(e *entry) error {
		r := record{depth: strings.Count(e.Name, "/"), name: path.Base(e.Name)}
		position++
		if e.Typeflag == tar.TypeLink {
			r.twin, e.Typeflag = linked[e.Linkname], tar.TypeReg
		} else if e.Typeflag == tar.TypeReg && e.stat.Nlink > 1 {
			linked[e.Name] = position
		}
		r.attrs = attrsOf(&e.Header)
		r.size = e.Size
		return visit(position-1, &r)
	})
}

// walk visits the entries of a source without an index, with their true owners. In a plain
// directory, the caller's own files count as root's.
func (s source) walk(ctx context.Context, content bool, visit func(*entry) error) error {
	var owners map[string]ownerIDs
	plain, m := s.owners == "", ids.For(0, 0, true)
	w := walker{content: content, lenient: plain}
	if !plain {
		var err error
		if owners, err = readOwners(s.owners); err != nil {
			return err
		}
		m = mapFor(User{})
	} else if m.Kind != ids.Shifted {
		w.stored = m
	}
	w.visit = func(e *entry) error {
		if plain {
			e.Uid, e.Gid = inside(w.stored.UIDs, e.stat.Uid, e.Uid), inside(w.stored.GIDs, e.stat.Gid, e.Gid)
		} else {
			e.Uid, e.Gid = int(owners[e.Name].uid), int(owners[e.Name].gid)
		}
		return visit(e)
	}
	return w.run(ctx, s.dir, m)
}

// fingerprint returns a digest that changes whenever a plain directory does.
func (s source) fingerprint(ctx context.Context) (string, error) {
	sum := sha256.New()
	err := s.walk(ctx, false, func(e *entry) error {
		_, err := fmt.Fprintln(sum, len(e.Name), e.Name, e.stat.Ino, e.stat.Mode, e.Uid, e.Gid, e.Size, e.stat.Mtim, e.stat.Ctim)
		return err
	})
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), err
}
