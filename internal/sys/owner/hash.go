package owner

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
)

// Hash identifies content of a known size. It does not depend on whether zeros are stored
// or are holes. Baselines store it, so its definition is part of their format.
type Hash = [sha256.Size]byte

// HashChunks hashes content that calls use, in order, for each chunk that is not all zeros.
func HashChunks(content func(use func(at int64, chunk []byte) error) error) (hash Hash, err error) {
	h := sha256.New()
	err = content(func(at int64, chunk []byte) error {
		h.Write(binary.BigEndian.AppendUint64(nil, uint64(at)))
		h.Write(chunk)
		return nil
	})
	h.Sum(hash[:0])
	return hash, err
}

// HashOf hashes up to size bytes of r.
func HashOf(ctx context.Context, r io.Reader, size int64) (Hash, error) {
	return HashChunks(func(use func(int64, []byte) error) error {
		_, err := EachChunk(ctx, r, size, use)
		return err
	})
}
