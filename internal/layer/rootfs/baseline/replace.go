package baseline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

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
