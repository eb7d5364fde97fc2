package native

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/plan"
)

// This file has the calls on one entry of a directory.

// addOpenParent opens the directory that has name, and returns the rest of name. Unlike the
// calls that take a path, openat2 can refuse the symlinks to the helper's descriptors.
func addOpenParent(p *plan.Plan, out plan.Reg, name string) (entry plan.Arg) {
	dir, _ := path.Split(strings.TrimRight(name, "/"))
	p.Open("open the directory", out, plan.CWD, dir+".", unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	return p.String(name[len(dir):])
}

func (s *session) Lstat(ctx context.Context, name string) (backend.FileInfo, error) {
	f, info, err := s.open(ctx, "lstat", name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return backend.FileInfo{}, err
	}
	return backend.Describe(info), f.Close()
}

func (s *session) Readlink(ctx context.Context, name string) (string, error) {
	f, info, err := s.open(ctx, "readlink", name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info.Mode().Type() != fs.ModeSymlink {
		return "", &fs.PathError{Op: "readlink", Path: name, Err: unix.EINVAL}
	}
	return targetOf(f)
}

// targetOf reads a symlink that was opened with O_PATH.
func targetOf(link *os.File) (string, error) {
	var target [unix.PathMax]byte
	n, err := 0, checkNotProc(link)
	if err == nil {
		n, err = unix.Readlinkat(int(link.Fd()), "", target[:])
	}
	if err != nil {
		return "", &fs.PathError{Op: "readlink", Path: link.Name(), Err: err}
	}
	return string(target[:n]), nil
}

// Chmod first opens the file for reading or for writing. Landlock does not govern modes, so
// without that it would reach the files that the sandbox cannot.
func (s *session) Chmod(ctx context.Context, name string, perm fs.FileMode) (err error) {
	for _, access := range []uint64{unix.O_RDONLY, unix.O_WRONLY} {
		_, err = s.asCommand(ctx, "chmod", name, func(p *plan.Plan) {
			p.Open("open", plan.A, plan.CWD, name, unix.OpenHow{Flags: access | unix.O_NONBLOCK | unix.O_NOCTTY, Resolve: unix.RESOLVE_NO_MAGICLINKS})
			p.Call("chmod", unix.SYS_FCHMOD, plan.A.Arg(), plan.Int(perm.Perm()))
		})
		if !errors.Is(err, unix.EACCES) {
			break
		}
	}
	s.record()
	return err
}

func (s *session) Remove(ctx context.Context, name string) error {
	unlink := func(flags int) error {
		_, err := s.asCommand(ctx, "remove", name, func(p *plan.Plan) {
			entry := addOpenParent(p, plan.A, name)
			p.Call("remove", unix.SYS_UNLINKAT, plan.A.Arg(), entry, plan.Int(flags))
		})
		return err
	}
	err := unlink(0)
	if errors.Is(err, unix.EISDIR) {
		err = unlink(unix.AT_REMOVEDIR)
	}
	s.record()
	return err
}

func (s *session) Rename(ctx context.Context, from, to string) error {
	if to == "" || strings.IndexByte(to, 0) >= 0 {
		return &fs.PathError{Op: "rename", Path: to, Err: unix.EINVAL}
	}
	defer s.record()
	rename := func() error {
		_, err := s.asCommand(ctx, "rename", from, func(p *plan.Plan) {
			fromEntry, toEntry := addOpenParent(p, plan.A, from), addOpenParent(p, plan.B, s.absolute(to))
			p.Call("rename", unix.SYS_RENAMEAT2, plan.A.Arg(), fromEntry, plan.B.Arg(), toEntry)
		})
		return err
	}
	if err := rename(); !errors.Is(err, unix.EXDEV) {
		return err
	}
	if err := s.renames.PreparePaths(ctx, s.absolute(from), s.absolute(to)); err != nil {
		return &fs.PathError{Op: "rename", Path: from, Err: fmt.Errorf("%w: %w", unix.EXDEV, err)}
	}
	return rename()
}

// absolute does not clean the path, since ".." after a symlink is for the kernel to resolve.
func (s *session) absolute(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return s.workdir + "/" + name
}
