package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
)

// MaxReadFile is the size of the largest file that [Session.ReadFile] returns.
// [Session.Open] streams a file of any size.
const MaxReadFile = 64 << 20

// ReadFile returns the content of a regular file.
//
// All of a session's file calls see the same files as a command and have the same
// permissions, so a symlink cannot lead them out of the sandbox. They need no program
// inside, and do not read or write /proc. A relative path starts at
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

// MkdirAll creates a directory and its missing parents. The directory itself gets the
// permission bits of perm, minus the umask. It is no error if it is there already.
func (s *Session) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	return s.fileCall(ctx, "mkdir", name, func(ctx context.Context, name string) error {
		return s.backend.MkdirAll(ctx, name, perm.Perm())
	})
}

// Remove removes a file, a symlink or an empty directory, as [os.Remove] does.
func (s *Session) Remove(ctx context.Context, name string) error {
	return s.removal(ctx, name, s.backend.Remove)
}

// RemoveAll removes a file, or a directory and everything in it, as [os.RemoveAll] does. It
// follows no symlink, and stops at the first error. It is no error if nothing is there.
func (s *Session) RemoveAll(ctx context.Context, name string) error {
	return s.removal(ctx, name, s.removeAll)
}

func (s *Session) removal(ctx context.Context, name string, remove func(context.Context, string) error) error {
	if err := checkEntry("remove", name); err != nil {
		return err
	}
	return s.fileCall(ctx, "remove", name, remove)
}

// checkEntry refuses a path that does not end in the name of an entry. A mistake such as
// an empty name must not come to mean the working directory.
func checkEntry(op, name string) error {
	if last := path.Base(filepath.ToSlash(name)); last == "." || last == ".." || last == "/" {
		return prefix(&fs.PathError{Op: op, Path: name[:min(len(name), maxName)], Err: syscall.EINVAL})
	}
	return nil
}

func (s *Session) removeAll(ctx context.Context, name string) error {
	name = strings.TrimRight(name, "/")
	err := s.backend.Remove(ctx, name)
	if errors.Is(err, fs.ErrExist) { // which a directory that is not empty matches
		var entries []backend.FileInfo
		entries, err = s.backend.ReadDir(ctx, name)
		for _, entry := range entries {
			if err := cmp.Or(ctx.Err(), s.removeAll(ctx, name+"/"+entry.Name)); err != nil {
				return err
			}
		}
		if err == nil {
			err = s.backend.Remove(ctx, name)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Rename moves a file or a directory, as rename(2) does for a command. It replaces a file
// or an empty directory at to, whose parent has to exist. Between two mounts, such as /tmp
// and the workspace, the error matches [syscall.EXDEV].
func (s *Session) Rename(ctx context.Context, from, to string) error {
	if err := cmp.Or(checkEntry("rename", from), checkEntry("rename", to)); err != nil {
		return err
	}
	return s.fileCall(ctx, "rename", from, func(ctx context.Context, from string) error {
		to, err := s.resolve(ctx, "rename", to)
		if err != nil {
			return err
		}
		return s.backend.Rename(ctx, from, to)
	})
}

type fileInfo struct{ info backend.FileInfo }

func (f fileInfo) Name() string       { return f.info.Name }
func (f fileInfo) Size() int64        { return f.info.Size }
func (f fileInfo) Mode() fs.FileMode  { return f.info.Mode }
func (f fileInfo) ModTime() time.Time { return f.info.ModTime }
func (f fileInfo) IsDir() bool        { return f.info.Mode.IsDir() }
func (f fileInfo) Sys() any           { return nil }
