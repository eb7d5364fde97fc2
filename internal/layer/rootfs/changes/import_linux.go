package changes

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Import reads the untrusted stream that Export wrote, and compares it with src.Lower.
// It reads no byte past the stream's end. Cancelling ctx does not interrupt a blocked
// read of r; the caller has to do that.
func Import(ctx context.Context, r io.Reader, src Source) (*Set, error) {
	set, err := collect(ctx, src, func(c *collector) error {
		var head [len(streamMagic) + 4]byte
		if _, err := io.ReadFull(r, head[:]); err != nil {
			return err
		}
		magic := string(head[:len(streamMagic)])
		if magic != streamMagic && magic != sparseMagic {
			return errors.New("unknown format or version")
		}
		count := binary.BigEndian.Uint32(head[len(streamMagic):])
		if count > MaxEntries {
			return errTooMany
		}
		in := importer{collector: c, r: r, sparse: magic == sparseMagic}
		for range count {
			if err := in.one(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, fmt.Errorf("read the guest's changes: %w", err)
	}
	return set, nil
}

type importer struct {
	*collector
	r      io.Reader
	sparse bool // the stream has version 2
	last   string
	leaf   string // the last path that is not a directory, so nothing may exist beneath it
	cost   int64  // bytes received; the spool's own limit misses content that turns out unchanged
}

func (in *importer) one(ctx context.Context) error {
	var rec record
	if err := binary.Read(in.r, binary.BigEndian, &rec); err != nil {
		return err
	}
	raw := make([]byte, rec.PathLen)
	if _, err := io.ReadFull(in.r, raw); err != nil {
		return err
	}
	name := string(raw)
	err := in.admit(ctx, name)
	if err == nil {
		err = in.check(name, rec)
	}
	if err == nil {
		err = in.add(ctx, name, rec)
	}
	if err != nil {
		return fmt.Errorf("%.300q: %w", name, err)
	}
	return nil
}

func (in *importer) check(name string, rec record) error {
	now := identity{mode: rec.Mode}
	badPart := func(part string) bool {
		return part == "" || part == "." || part == ".." || len(part) > unix.NAME_MAX || strings.Contains(part, "\x00")
	}
	beneathLeaf := in.leaf != "" && pathname.Within(name, in.leaf)
	switch {
	case slices.ContainsFunc(strings.Split(name, "/"), badPart):
		return errors.New("not a clean relative path")
	case comparePaths(in.last, name) >= 0:
		return errors.New("out of order")
	case rec.Mode > 0o177777 || now.exists() && !now.isDir() && !now.isBlob():
		return fmt.Errorf("bad mode %o", rec.Mode)
	case rec.Size < 0 || rec.Size > 0 && !now.isBlob() || now.isLink() && (rec.Size == 0 || rec.Size > maxPath):
		return fmt.Errorf("bad size %d", rec.Size)
	case !in.sparse && rec.Size > MaxBytes-in.cost:
		return errTooBig
	case now.exists() && beneathLeaf:
		return fmt.Errorf("%.300q is not a directory", in.leaf)
	}
	in.last = name
	if !now.isDir() && !beneathLeaf {
		in.leaf = name
	}
	return nil
}

// chunks reads the content that follows a record.
func (in *importer) chunks(ctx context.Context, size int64) chunks {
	if !in.sparse {
		in.cost += size
		return chunksOf(ctx, in.r, size)
	}
	return func(use func(int64, []byte) error) error {
		buf := make([]byte, min(size, owner.Chunk))
		for last := endOfContent; ctx.Err() == nil; {
			var at int64
			if err := binary.Read(in.r, binary.BigEndian, &at); err != nil || at == endOfContent {
				return err
			}
			if at <= last || at >= size || at%owner.Chunk != 0 {
				return fmt.Errorf("bad offset %d", at)
			}
			chunk := buf[:min(size-at, owner.Chunk)]
			last, in.cost = at, in.cost+int64(len(chunk))
			if in.cost > MaxBytes {
				return errTooBig
			}
			if _, err := io.ReadFull(in.r, chunk); err != nil {
				return err
			}
			if owner.AllZeros(chunk) {
				return fmt.Errorf("a chunk of zeros at %d", at)
			}
			if err := use(at, chunk); err != nil {
				return err
			}
		}
		return ctx.Err()
	}
}

func (in *importer) add(ctx context.Context, name string, rec record) (err error) {
	mark, first := in.content.size, len(in.entries)
	now := version{identity: identity{mode: rec.Mode}}
	if now.isLink() {
		now.mode = typeLink | 0o777
	}
	if now.isBlob() {
		now, err = in.content.hold(now.mode, rec.Size, in.chunks(ctx, rec.Size))
		if err != nil {
			return err
		}
	}
	if now.isLink() {
		if target, err := in.content.read(now); err != nil || slices.Contains(target, 0) {
			return errors.Join(err, errors.New("bad symlink target"))
		}
	}
	old, err := in.compare(ctx, name, now, mark)
	if err != nil || len(in.entries) == first {
		return err
	}
	oldHash, err := in.oldHash(old.version, in.sparse)
	if err != nil {
		return err
	}
	// The guest started from a copy of the host's file. If the host's file now differs
	// from what the guest says it started from, that is a conflict. A lying guest can
	// only add conflicts this way.
	if (rec.OldMode&typeMask != old.mode&typeMask || rec.OldHash != oldHash) && !in.source.Ledger.has(name, old.version) {
		in.entries[first].stale = true
	}
	return nil
}
