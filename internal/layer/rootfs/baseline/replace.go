package baseline

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

const (
	// Draft is the name under which a Sync writes a file before it renames it into place.
	// It is fixed, so that the next Sync removes one that a crash has left.
	Draft = ".sandbox-sync.draft"

	newDirPerm = 0o700
)

// replace gives the session the host's version of a path. A directory is left empty.
// content is what host.read returned.
func (s *syncer) replace(ctx context.Context, name string, own, host *file, content []byte) error {
	if host.IsBlob() {
		return inDir(own.dir, func() error { return s.writeOver(ctx, own, host, content) })
	}
	if own.Exists() {
		if err := remove(own); err != nil {
			return err
		}
		s.Set(name, Record{})
	}
	if !host.Exists() {
		return nil
	}
	if err := s.Flush(); err != nil {
		return err
	}
	return inDir(own.dir, func() error { return s.makeDir(own, host) })
}

// makeDir gives a directory its mode before its name. After a crash, any other mode would
// count as the session's own change.
func (s *syncer) makeDir(own, host *file) error {
	dir := own.dir
	_ = dir.Remove(Draft) // if one stays, creating it fails
	if err := dir.Mkdir(Draft, newDirPerm); err != nil {
		return err
	}
	err := cmp.Or(s.made(dir, Draft, host), dir.Chmod(Draft, host.info.Mode()))
	if err == nil {
		err = dir.Rename(Draft, own.name)
	}
	if err != nil {
		_ = dir.Remove(Draft)
	}
	return err
}

func (s *syncer) made(dir *os.Root, name string, host *file) error {
	if s.Made == nil {
		return nil
	}
	return s.Made(dir, name, host.info)
}

func remove(f *file) error { return inDir(f.dir, func() error { return f.dir.Remove(f.name) }) }

// inDir changes a directory's entries. If its mode forbids that, the mode is lifted meanwhile.
func inDir(dir *os.Root, change func() error) error {
	info, err := dir.Stat(".")
	if err != nil {
		return err
	}
	if info.Mode()&0o300 == 0o300 {
		return change()
	}
	if err := dir.Chmod(".", info.Mode()|0o300); err != nil {
		return err
	}
	return errors.Join(change(), dir.Chmod(".", info.Mode()))
}

func (s *syncer) writeOver(ctx context.Context, own, host *file, content []byte) (err error) {
	dir := own.dir
	_ = dir.Remove(Draft) // if one stays, creating it fails
	if host.Mode&TypeMask == TypeLink {
		err = dir.Symlink(filepath.FromSlash(string(content)), Draft)
	} else {
		err = writeDraft(ctx, dir, host, content)
	}
	if err == nil {
		err = s.made(dir, Draft, host)
	}
	if err == nil {
		err = dir.Rename(Draft, own.name)
	}
	if err != nil {
		_ = dir.Remove(Draft)
	}
	return err
}

func writeDraft(ctx context.Context, dir *os.Root, host *file, content []byte) error {
	var from io.Reader = bytes.NewReader(content)
	if host.Size > MaxContent {
		large, err := host.open()
		if err != nil {
			return err
		}
		defer large.Close()
		from = large
	}
	f, err := dir.OpenFile(Draft, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if host.Size, err = owner.CopySparse(ctx, f, 0, from, host.Size); err != nil {
		return err
	}
	if content == nil { // the host may have changed a large file since it was hashed
		if host.Hash, err = owner.HashOf(ctx, f, host.Size); err != nil {
			return err
		}
	}
	// Build tools compare modification times, so the copy keeps the host's.
	mode := host.info.Mode() &^ (fs.ModeSetuid | fs.ModeSetgid)
	return cmp.Or(f.Chmod(mode), f.Close(), dir.Chtimes(Draft, time.Time{}, host.info.ModTime()))
}

// indexUntouched reports whether the session's git index stages the same files as the
// host's, or as its baseline. git status rewrites the index just to refresh its cache of
// timestamps. If that counted as a change, the session would keep an old index beside the
// host's new HEAD.
func (s *syncer) indexUntouched(name string, base Record, ours, theirs []byte) (same bool) {
	if !isGitIndex(s.stored(name)) || ours == nil {
		return false
	}
	s.Contents(map[owner.Hash]bool{base.Hash: true}, nil, func(_ owner.Hash, old []byte) { same = stageSame(ours, old) })
	return same || stageSame(ours, theirs)
}

func stageSame(a, b []byte) bool {
	return slices.ContainsFunc([]gitdata.Format{gitdata.SHA1, gitdata.SHA256}, func(format gitdata.Format) bool {
		sumA, okA := staged(a, format)
		sumB, okB := staged(b, format)
		return okA && okB && sumA == sumB
	})
}

func staged(index []byte, format gitdata.Format) (sum [sha256.Size]byte, ok bool) {
	h := sha256.New()
	ok = gitdata.ReadIndex(index, format, func(name []byte, e gitdata.Entry) {
		fmt.Fprintf(h, "%q %o %x %t %t\n", name, e.Mode, e.ID, e.Unchecked, e.Pending)
	})
	h.Sum(sum[:0])
	return sum, ok
}
