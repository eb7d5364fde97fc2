package native

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

const maxDirEntries = 1 << 20

func (s *session) Home(context.Context) (string, error) {
	home, _ := spec.Getenv(s.env, "HOME")
	return home, nil
}

// asCommand runs the steps that build adds in a child of the helper. The child has a
// command's user and inherits Landlock, so the kernel judges it as it would a command.
func (s *session) asCommand(ctx context.Context, op, name string, build func(*plan.Plan)) (client.Reply, error) {
	wait, err := s.sendAsCommand(ctx, op, name, build)
	if err != nil {
		return client.Reply{}, err
	}
	return wait()
}

// awaited waits for a plan's reply. It has to be called, since that may have descriptors.
type awaited func() (client.Reply, error)

// sendAsCommand is asCommand for a caller that has other work to do meanwhile.
func (s *session) sendAsCommand(ctx context.Context, op, name string, build func(*plan.Plan)) (awaited, error) {
	if name == "" || strings.IndexByte(name, 0) >= 0 {
		return nil, &fs.PathError{Op: op, Path: name, Err: unix.EINVAL}
	}
	p := new(plan.Plan)
	s.e.user.Become(p)
	if path.IsAbs(name) {
		s.enterDir(p, "/") // the working directory may be gone
	} else {
		s.enterDir(p, "")
	}
	build(p)
	request, err := s.helper.Send(ctx, wire.RunInChild, p)
	if err != nil {
		return nil, err
	}
	return func() (client.Reply, error) {
		reply, err := request.Wait(ctx)
		if step, ok := errors.AsType[*client.StepError](err); ok {
			err = &fs.PathError{Op: op, Path: name, Err: step.Errno}
		}
		return reply, err
	}, nil
}

// open opens a file inside. It does not block on a FIFO, and follows no symlink
// into the descriptors that the child shares with the helper.
func (s *session) open(ctx context.Context, op, name string, flags uint64, perm fs.FileMode) (*os.File, fs.FileInfo, error) {
	if flags&unix.O_PATH == 0 {
		flags |= unix.O_NONBLOCK | unix.O_NOCTTY
	}
	reply, err := s.asCommand(ctx, op, name, func(p *plan.Plan) {
		if flags&unix.O_CREAT != 0 {
			addMkdirAll(p, parentOf(name), 0o777)
		}
		p.Open(op, plan.A, plan.CWD, name, unix.OpenHow{Flags: flags, Mode: uint64(perm.Perm()), Resolve: unix.RESOLVE_NO_MAGICLINKS})
		p.Return(plan.A)
	})
	if err != nil {
		return nil, nil, err
	}
	f := os.NewFile(uintptr(reply.FDs[0]), name)
	info, err := f.Stat()
	if err != nil {
		_ = f.Close()
		return nil, nil, err
	}
	return f, info, nil
}

func (s *session) openPath(ctx context.Context, name string) (*os.File, error) {
	f, _, err := s.open(ctx, "stat", name, unix.O_PATH, 0)
	return f, err
}

func (s *session) openRegular(ctx context.Context, op, name string, flags uint64, perm fs.FileMode) (*os.File, error) {
	f, info, err := s.open(ctx, op, name, flags, perm)
	if err != nil {
		return nil, err
	}
	err = cmp.Or(backend.CheckRegular(info), checkNotProc(f))
	if err != nil {
		_ = f.Close()
		return nil, &fs.PathError{Op: op, Path: name, Err: err}
	}
	return f, nil
}

// checkNotProc refuses the files of /proc. They check the rights of whoever reads or
// writes them, and that would be the caller rather than the command.
func checkNotProc(f *os.File) error {
	var mount unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &mount); err != nil {
		return err
	}
	if mount.Type == unix.PROC_SUPER_MAGIC {
		return backend.ErrNotRegular
	}
	return nil
}

func (s *session) ReadFile(ctx context.Context, name string, w io.Writer, limit int64) error {
	f, err := s.openRegular(ctx, "read", name, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return backend.CopyAtMost(ctx, w, f, name, limit)
}

func (s *session) WriteFile(ctx context.Context, name string, r io.Reader, perm fs.FileMode) error {
	w, err := s.create(ctx, name, perm)
	if err != nil {
		return err
	}
	if err := backend.Copy(ctx, w, r); err != nil {
		_ = w.Close()
		return err
	}
	// No Sync can have come in between, and a command is free to remove the file.
	if err := w.Close(); !errors.Is(err, backend.ErrUnlinked) {
		return err
	}
	return nil
}

func (s *session) Rewrite(ctx context.Context, name string, data []byte) error {
	f, err := s.openRegular(ctx, "write", name, unix.O_WRONLY, 0)
	if err != nil {
		return err
	}
	s.record()
	return backend.Overwrite(f, data, s.roomFor(f).admit)
}

func (s *session) Masks(context.Context) ([]view.Mask, error) {
	return s.files.View.Masks(s.workdir), nil
}

// parentOf does not clean the path, since ".." after a symlink is for the kernel to resolve.
func parentOf(name string) string { return name[:max(0, strings.LastIndexByte(name, '/'))] }

func addMkdirAll(p *plan.Plan, dir string, perm fs.FileMode) {
	if len(dir) >= unix.PathMax {
		p.Fail(&fs.PathError{Op: "mkdir", Path: dir[:64] + "…", Err: unix.ENAMETOOLONG})
		return
	}
	for end := 1; end <= len(dir); end++ {
		if end == len(dir) || dir[end] == '/' {
			mode := fs.FileMode(0o777)
			if end == len(dir) {
				mode = perm.Perm()
			}
			p.Call("mkdir", unix.SYS_MKDIRAT, plan.CWD, p.String(dir[:end]), plan.Int(mode)).Tolerate(unix.EEXIST)
		}
	}
}

func (s *session) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	_, err := s.asCommand(ctx, "mkdir", name, func(p *plan.Plan) {
		addMkdirAll(p, name, perm)
		p.Open("mkdir", plan.A, plan.CWD, name, unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY})
	})
	s.record()
	return err
}

func (s *session) Symlink(ctx context.Context, target, name string) error {
	_, err := s.asCommand(ctx, "symlink", name, func(p *plan.Plan) {
		entry := addOpenParent(p, plan.A, name)
		p.Call("symlink", unix.SYS_UNLINKAT, plan.A.Arg(), entry).Tolerate(unix.ENOENT)
		p.Call("symlink", unix.SYS_SYMLINKAT, p.String(target), plan.A.Arg(), entry)
	})
	return err
}

func (s *session) Stat(ctx context.Context, name string) (backend.FileInfo, error) {
	f, info, err := s.open(ctx, "stat", name, unix.O_PATH, 0)
	if err != nil {
		return backend.FileInfo{}, err
	}
	return backend.Describe(info), f.Close()
}

func (s *session) ReadDir(ctx context.Context, name string) ([]backend.FileInfo, error) {
	reply, err := s.asCommand(ctx, "readdir", name, func(p *plan.Plan) {
		p.Open("open", plan.A, plan.CWD, name, unix.OpenHow{Flags: unix.O_RDONLY | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_MAGICLINKS})
		// The caller may be able to search a directory that the command can only list.
		p.Open("search", plan.B, plan.A.Arg(), ".", unix.OpenHow{Flags: unix.O_PATH}).Tolerate(unix.EACCES)
		p.Store(p.Output(4), plan.B.Arg())
		p.Return(plan.A)
	})
	if err != nil {
		return nil, err
	}
	searchable := int32(binary.NativeEndian.Uint32(reply.Output)) >= 0
	dir := os.NewFile(uintptr(reply.FDs[0]), name)
	defer dir.Close()
	var infos []backend.FileInfo
	for ctx.Err() == nil {
		entries, err := dir.ReadDir(1024)
		if errors.Is(err, io.EOF) {
			slices.SortFunc(infos, func(a, b backend.FileInfo) int { return strings.Compare(a.Name, b.Name) })
			return infos, nil
		} else if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			info := backend.FileInfo{Name: entry.Name(), Mode: entry.Type()}
			if searchable {
				info, err = describeAt(dir, entry)
			}
			if err != nil {
				return nil, &fs.PathError{Op: "readdir", Path: name, Err: err}
			}
			infos = append(infos, info)
		}
		if len(infos) > maxDirEntries {
			return nil, &fs.PathError{Op: "readdir", Path: name, Err: fmt.Errorf("%w: over %d entries", unix.EFBIG, maxDirEntries)}
		}
	}
	return nil, ctx.Err()
}

// describeAt goes by descriptor: entry.Info would look the path up on the host.
// An entry that has gone, or may not be looked at, has only its name and type.
func describeAt(dir *os.File, entry fs.DirEntry) (backend.FileInfo, error) {
	fd, err := unix.Openat(int(dir.Fd()), entry.Name(), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if shortage.Is(err) {
		return backend.FileInfo{}, err
	}
	if err == nil {
		f := os.NewFile(uintptr(fd), entry.Name())
		defer f.Close()
		if info, err := f.Stat(); err == nil {
			return backend.Describe(info), nil
		}
	}
	return backend.FileInfo{Name: entry.Name(), Mode: entry.Type()}, nil
}
