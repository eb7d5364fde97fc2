package changes

import (
	"cmp"
	"context"
	"crypto/sha1"
	"fmt"
	"hash"
	"io"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// chunks is a file's content. It calls use, in order, for each chunk that is not
// all zeros, as owner.EachChunk does. Holes therefore cost neither time nor space.
type chunks func(use func(at int64, chunk []byte) error) error

// chunksOf reads exactly size bytes, and fails with io.ErrUnexpectedEOF for fewer.
func chunksOf(ctx context.Context, r io.Reader, size int64) chunks {
	return func(use func(int64, []byte) error) error {
		n, err := owner.EachChunk(ctx, r, size, use)
		if err == nil && n < size {
			return io.ErrUnexpectedEOF
		}
		return err
	}
}

// identify hashes content, and passes each chunk on to use. The hash does not
// depend on whether zeros are stored or are holes.
func identify(mode uint32, size int64, content chunks, use func(at int64, chunk []byte) error) (identity, error) {
	hash, err := owner.HashChunks(func(add func(int64, []byte) error) error {
		return content(func(at int64, chunk []byte) error { return cmp.Or(add(at, chunk), use(at, chunk)) })
	})
	return identity{mode, size, hash}, err
}

// measure is a sink that hashes content without storing it.
func measure(ctx context.Context, mode uint32, r io.Reader, size int64) (version, error) {
	id, err := identify(mode, size, chunksOf(ctx, r, size), func(int64, []byte) error { return nil })
	return version{identity: id}, err
}

// measureForGit is like measure, but also computes git's blob id, which a patch needs.
func measureForGit(ctx context.Context, mode uint32, r io.Reader, size int64) (version, error) {
	h := blobHash(size)
	v, err := measure(ctx, mode, io.TeeReader(r, h), size)
	h.Sum(v.blobID[:0])
	return v, err
}

func blobHash(size int64) hash.Hash {
	h := sha1.New()
	fmt.Fprintf(h, "blob %d\x00", size)
	return h
}

// blobID returns git's id for a version, or zero for anything but a file or a symlink.
// The id covers every byte, including holes, so it is computed only on demand.
func (s *spool) blobID(v version) (id [sha1.Size]byte, err error) {
	if !v.held {
		return v.blobID, nil
	}
	h := blobHash(v.size)
	_, err = io.Copy(h, s.open(v))
	h.Sum(id[:0])
	return id, err
}
