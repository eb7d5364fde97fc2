package commits

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"strings"
)

// IsLargeFile reports whether a path is one at which Git LFS stores a file's content. Its name
// is the SHA-256 of that content.
func IsLargeFile(name string) bool {
	rest, ok := strings.CutPrefix(name, "lfs/objects/")
	if !ok || len(rest) != len("ab/cd/")+2*sha256.Size {
		return false
	}
	id := rest[len("ab/cd/"):]
	return rest == id[:2]+"/"+id[2:4]+"/"+id && strings.Trim(id, "0123456789abcdef") == ""
}

// LargeFiles checks the files that Git LFS has stored and the host lacks, and passes each to add.
// A commit holds only a pointer to such a file, and is of no use without it.
func (r *Repository) LargeFiles(ctx context.Context, w Work, add func(path string, content *io.SectionReader) error) error {
	var total int64
	for name, f := range w.Files {
		if !IsLargeFile(name) || f.New == nil || !r.modified(name).IsZero() {
			continue
		}
		if total += f.New.Size(); total > maxLargeFiles {
			return refuse("lfs/objects", errors.New("its new files are over the limit of 64 GiB"))
		}
		hash := sha256.New()
		for at := int64(0); at < f.New.Size(); at += maxText {
			if _, err := io.Copy(hash, io.NewSectionReader(f.New, at, maxText)); err != nil || ctx.Err() != nil {
				return errors.Join(err, ctx.Err())
			}
		}
		if !strings.HasSuffix(name, hex.EncodeToString(hash.Sum(nil))) {
			return refuse(name, errors.New("its content does not match its name"))
		}
		if err := add(name, io.NewSectionReader(f.New, 0, f.New.Size())); err != nil {
			return err
		}
	}
	return nil
}
