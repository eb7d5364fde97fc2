package sandbox

import (
	"bytes"
	"context"
	"io/fs"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
)

// MaxReadFile is the size of the largest file that [Session.ReadFile] returns.
// To stream a larger one, run cat with a writer.
const MaxReadFile = 64 << 20

// ReadFile returns the content of a regular file.
//
// ReadFile, [Session.WriteFile], [Session.Stat] and [Session.ReadDir] see the same
// files as a command and have the same permissions, so a symlink cannot lead them
// out of the sandbox. They do not read or write /proc. A relative path starts at
// [Session.Workdir]. "~" and a leading "~/" mean the sandbox's HOME, so write "./~"
// for a file named "~". Their errors match those of package io/fs. Cancelling the
// context or closing the session interrupts them, which can leave a file partly
// written.
func (s *Session) ReadFile(ctx context.Context, name string) ([]byte, error) {
	var content bytes.Buffer
	err := s.fileCall(ctx, "read", name, func(ctx context.Context, name string) error {
		return s.backend.ReadFile(ctx, name, &content, MaxReadFile)
	})
	if err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

// WriteFile writes a regular file, and creates its parent directories. A new file
// gets the permission bits of perm, minus the umask.
func (s *Session) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error {
	return s.fileCall(ctx, "write", name, func(ctx context.Context, name string) error {
		return s.backend.WriteFile(ctx, name, bytes.NewReader(data), perm.Perm())
	})
}

// Stat describes a file, following symlinks.
func (s *Session) Stat(ctx context.Context, name string) (fs.FileInfo, error) {
	var info backend.FileInfo
	err := s.fileCall(ctx, "stat", name, func(ctx context.Context, name string) (err error) {
		info, err = s.backend.Stat(ctx, name)
		return err
	})
	if err != nil {
		return nil, err
	}
	return fileInfo{info}, nil
}

// ReadDir lists a directory of up to about a million entries, sorted by name.
func (s *Session) ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error) {
	var infos []backend.FileInfo
	err := s.fileCall(ctx, "readdir", name, func(ctx context.Context, name string) (err error) {
		infos, err = s.backend.ReadDir(ctx, name)
		return err
	})
	if err != nil {
		return nil, err
	}
	entries := make([]fs.DirEntry, len(infos))
	for i, info := range infos {
		entries[i] = fs.FileInfoToDirEntry(fileInfo{info})
	}
	return entries, nil
}

type fileInfo struct{ info backend.FileInfo }

func (f fileInfo) Name() string       { return f.info.Name }
func (f fileInfo) Size() int64        { return f.info.Size }
func (f fileInfo) Mode() fs.FileMode  { return f.info.Mode }
func (f fileInfo) ModTime() time.Time { return f.info.ModTime }
func (f fileInfo) IsDir() bool        { return f.info.Mode.IsDir() }
func (f fileInfo) Sys() any           { return nil }
