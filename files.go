package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
)

// MaxReadFile is the size of the largest file that [Session.ReadFile] returns.
// To stream a larger one, run cat with a writer.
const MaxReadFile = 64 << 20

// ReadFile returns the content of a regular file.
//
// The file calls see what a command sees, with its rights, so a link cannot lead
// them out. A relative path starts at [Session.Workdir]. Their errors match
// those of package io/fs. They do not read or write /proc.
func (s *Session) ReadFile(ctx context.Context, name string) ([]byte, error) {
	var content bytes.Buffer
	if err := s.backend.ReadFile(ctx, name, &content, MaxReadFile); err != nil {
		return nil, prefix(err)
	}
	return content.Bytes(), nil
}

// WriteFile writes a regular file, creating its parent folders. A new file gets
// the permission bits of perm, less the umask.
func (s *Session) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error {
	return prefix(s.backend.WriteFile(ctx, name, bytes.NewReader(data), perm.Perm()))
}

// Stat describes a file, following links.
func (s *Session) Stat(ctx context.Context, name string) (fs.FileInfo, error) {
	info, err := s.backend.Stat(ctx, name)
	if err != nil {
		return nil, prefix(err)
	}
	return fileInfo{info}, nil
}

// ReadDir lists a folder of up to about a million entries, sorted by name.
func (s *Session) ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error) {
	infos, err := s.backend.ReadDir(ctx, name)
	if err != nil {
		return nil, prefix(err)
	}
	entries := make([]fs.DirEntry, len(infos))
	for i, info := range infos {
		entries[i] = fs.FileInfoToDirEntry(fileInfo{info})
	}
	return entries, nil
}

// CopyIn copies the host's file or folder src to dst inside, over what is there.
// Links beneath src are copied as links, never followed, and any other special
// file is an error. It copies all of src, hidden paths too.
func (s *Session) CopyIn(ctx context.Context, src, dst string) error {
	info, err := os.Stat(src)
	if err != nil {
		return prefix(err)
	}
	if !info.IsDir() {
		return prefix(s.copyFile(ctx, os.Open, src, dst, info))
	}
	root, err := os.OpenRoot(src)
	if err != nil {
		return prefix(err)
	}
	defer root.Close()
	return prefix(fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		switch to := path.Join(dst, name); {
		case info.IsDir():
			return s.backend.MkdirAll(ctx, to, info.Mode().Perm()|0o700)
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := root.Readlink(name)
			if err != nil {
				return err
			}
			return s.backend.Symlink(ctx, filepath.ToSlash(target), to)
		default:
			return s.copyFile(ctx, root.Open, name, to, info)
		}
	}))
}

func (s *Session) copyFile(ctx context.Context, open func(string) (*os.File, error), from, to string, info fs.FileInfo) error {
	if !info.Mode().IsRegular() {
		return fmt.Errorf("copy %s: not a regular file, folder or link", from)
	}
	f, err := open(from)
	if err != nil {
		return err
	}
	defer f.Close()
	return s.backend.WriteFile(ctx, to, f, info.Mode().Perm())
}

type fileInfo struct{ info backend.FileInfo }

func (f fileInfo) Name() string       { return f.info.Name }
func (f fileInfo) Size() int64        { return f.info.Size }
func (f fileInfo) Mode() fs.FileMode  { return f.info.Mode }
func (f fileInfo) ModTime() time.Time { return f.info.ModTime }
func (f fileInfo) IsDir() bool        { return f.info.Mode.IsDir() }
func (f fileInfo) Sys() any           { return nil }
