package oci

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/compressed"
	"github.com/sandbox/sandbox/internal/sys/state"
)

const maxMembers = 100_000

// archive is a docker save archive, or an OCI layout in a tar file.
type archive struct {
	file    *os.File // uncompressed
	members map[string]member
}

type member struct {
	offset, size int64
	link         string
}

// openArchive indexes an archive of images. It returns nil if f is a root file system
// tarball instead, which the first few entries show.
func (u unpacker) openArchive(ctx context.Context, f *os.File) (*archive, error) {
	whole := func() *io.SectionReader { return io.NewSectionReader(f, 0, math.MaxInt64) }
	plain, packed, err := compressed.Open(whole())
	if err != nil {
		return nil, err
	}
	plain.Close()
	if !packed {
		members, err := index(ctx, whole())
		if members == nil {
			return nil, err
		}
		return &archive{f, members}, nil
	}

	// Layers have to be read in the manifest's order, which needs random access, so the
	// archive is decompressed into a temporary file.
	spool, err := state.TempFile(u.store.Temp())
	if err != nil {
		return nil, err
	}
	s := newStream(ctx, whole(), u.limits, nil)
	defer s.close()
	members, err := index(ctx, &tee{r: s, w: spool})
	if members == nil {
		spool.Close()
		return nil, err
	}
	return &archive{spool, members}, nil
}

// tee copies what is read, and can tell its position.
type tee struct {
	r      io.Reader
	w      io.Writer
	offset int64
}

func (t *tee) Read(p []byte) (int, error) {
	n, err := io.TeeReader(t.r, t.w).Read(p)
	t.offset += int64(n)
	return n, err
}

func (t *tee) Seek(offset int64, whence int) (int64, error) {
	if whence != io.SeekCurrent || offset < 0 {
		return 0, errors.ErrUnsupported
	}
	_, err := io.Copy(io.Discard, io.LimitReader(t, offset))
	return t.offset, err
}

// index returns the members of an archive by name, or nil if r is not an archive of
// images.
func index(ctx context.Context, r io.ReadSeeker) (map[string]member, error) {
	members := map[string]member{}
	for tr, count := tar.NewReader(r), 0; ; count++ {
		h, err := tr.Next()
		switch {
		case errors.Is(err, io.EOF) && count == 0:
			return nil, errors.New("the archive is empty")
		case errors.Is(err, io.EOF):
			return finishIndex(members)
		case errors.Is(err, io.ErrUnexpectedEOF) && count == 0:
			return nil, tar.ErrHeader
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return nil, err
		case ctx.Err() != nil:
			return nil, ctx.Err()
		}
		name := cleanMember(h.Name)
		top, _, nested := strings.Cut(name, "/")
		// A layout that containerd or BuildKit wrote has an ingest directory too.
		stray := h.Typeflag == tar.TypeReg && !nested || h.Typeflag == tar.TypeXGlobalHeader
		if !stray && name != "" && top != "blobs" && top != "ingest" && !isHexID(top) || count >= maxMembers || len(name)+len(h.Linkname) > 1024 {
			return nil, nil
		}
		switch h.Typeflag {
		case tar.TypeReg:
			offset, err := r.Seek(0, io.SeekCurrent)
			if err != nil {
				return nil, err
			}
			members[name] = member{offset: offset, size: h.Size}
		case tar.TypeSymlink: // docker save links a repeated layer
			members[name] = member{link: cleanMember(path.Join(path.Dir(name), h.Linkname))}
		case tar.TypeLink:
			members[name] = member{link: cleanMember(h.Linkname)}
		}
	}
}

func finishIndex(members map[string]member) (map[string]member, error) {
	_, docker := members["manifest.json"]
	if _, layout := members["index.json"]; docker || layout {
		return members, nil
	}
	for name := range members {
		if top, _, _ := strings.Cut(name, "/"); top == "blobs" || isHexID(top) {
			return nil, fmt.Errorf("it has layers but no manifest: %w", errTruncated)
		}
	}
	return nil, nil
}

func cleanMember(name string) string { return path.Clean("/" + name)[1:] }

func isHexID(name string) bool {
	name, _, _ = strings.Cut(strings.TrimPrefix(name, "sha256:"), ".")
	return len(name) == 64 && strings.Trim(name, "0123456789abcdef") == ""
}

func (a *archive) open(name string) (io.ReadCloser, int64, error) {
	m, ok := a.members[cleanMember(name)]
	for links := 0; ok && m.link != ""; links++ {
		m, ok = a.members[m.link]
		ok = ok && links < 8
	}
	if !ok {
		return nil, 0, fmt.Errorf("%.200q in the archive: %w", name, fs.ErrNotExist)
	}
	return io.NopCloser(io.NewSectionReader(a.file, m.offset, m.size)), m.size, nil
}
