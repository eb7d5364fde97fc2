package changes

import (
	"bufio"
	"context"
	"crypto/sha1"
	"encoding/binary"
	"io"
	"slices"
)

// A stream is a magic line, a count of 32 bits, and then for each change a
// record, the path and the new content.
//
// In version 1 the content is every byte, and OldHash is git's id. Version 2
// spares both sides the holes: the content is each chunk of owner.Chunk bytes
// that is not all zeros, after its offset in 64 bits, and then the offset -1.
// OldHash is the start of an identity's hash.
const (
	streamMagic  = "sandbox-changes 1\n"
	sparseMagic  = "sandbox-changes 2\n"
	endOfContent = int64(-1)
)

type record struct {
	PathLen uint16
	Mode    uint32 // 0 for a deletion
	Size    int64
	// What the sender began with, to compare with the host's file.
	OldMode uint32
	OldHash [sha1.Size]byte
}

// oldHash is a record's OldHash.
func (s *Set) oldHash(v version, sparse bool) ([sha1.Size]byte, error) {
	if sparse {
		return [sha1.Size]byte(v.hash[:]), nil
	}
	return s.content.blobID(v)
}

// Export writes all the changes for Import. It uses version 1, which every host
// reads, unless a large file is mostly holes.
func (s *Set) Export(ctx context.Context, w io.Writer) error {
	// An unread path is sent only if it was deleted.
	entries := slices.DeleteFunc(slices.Clone(s.entries), func(e entry) bool { return e.unread && e.new.exists() })
	sparse := slices.ContainsFunc(entries, func(e entry) bool { return e.old.mostlyHoles() || e.new.mostlyHoles() })
	magic := streamMagic
	if sparse {
		magic = sparseMagic
	}
	out := bufio.NewWriterSize(w, 64<<10)
	if _, err := out.Write(binary.BigEndian.AppendUint32([]byte(magic), uint32(len(entries)))); err != nil {
		return err
	}
	for _, e := range entries {
		if err := s.exportOne(ctx, out, e, sparse); err != nil {
			return err
		}
	}
	return out.Flush()
}

func (s *Set) exportOne(ctx context.Context, w io.Writer, e entry, sparse bool) error {
	oldHash, err := s.oldHash(e.old, sparse)
	if err != nil {
		return err
	}
	oldMode := e.old.mode
	if e.stale {
		oldMode = typeMask // no file has this type, so the host finds a conflict too
	}
	head, err := binary.Append(nil, binary.BigEndian, record{uint16(len(e.path)), e.new.mode, e.new.size, oldMode, oldHash})
	if err != nil {
		return err
	}
	if _, err := w.Write(append(head, e.path...)); err != nil || !e.new.isBlob() {
		return err
	}
	if !sparse {
		_, err := io.Copy(w, s.content.open(e.new))
		return err
	}
	err = s.content.chunks(ctx, e.new)(func(at int64, chunk []byte) error {
		if err := binary.Write(w, binary.BigEndian, at); err != nil {
			return err
		}
		_, err := w.Write(chunk)
		return err
	})
	if err != nil {
		return err
	}
	return binary.Write(w, binary.BigEndian, endOfContent)
}
