package proto

import (
	"context"
	"errors"
	"io"
	"io/fs"
	pathpkg "path"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/backend"
)

// filesVersion is the first version with open files, trees, and the calls from opLstat to opRename.
const filesVersion = 5

// pathError gives the guest's errno the shape that a local call would have.
func pathError(op, path string, err error) error {
	reported, ok := errors.AsType[*guestError](err)
	if !ok {
		return err
	}
	if errno, ok := errors.AsType[syscall.Errno](reported); ok {
		err = errno
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// ReadFile implements backend.Session. The host enforces the limit too.
func (c *Client) ReadFile(ctx context.Context, path string, w io.Writer, limit int64) error {
	return pathError("read", path, c.download(ctx, &request{Op: opReadFile, Path: path, Limit: limit}, func(r io.Reader) error {
		if _, err := io.Copy(w, io.LimitReader(r, limit)); err != nil {
			return err
		}
		n, _ := r.Read(make([]byte, 1))
		if n > 0 {
			return &fs.PathError{Op: "read", Path: path, Err: syscall.EFBIG}
		}
		return nil
	}))
}

// WriteFile implements backend.Session.
func (c *Client) WriteFile(ctx context.Context, path string, r io.Reader, perm fs.FileMode) error {
	return c.writeFile(ctx, &request{Op: opWriteFile, Path: path, Perm: perm}, func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	})
}

// writeFile makes a request that a file's content follows.
func (c *Client) writeFile(ctx context.Context, req *request, produce func(io.Writer) error) error {
	k, err := c.begin(ctx, req)
	if err != nil {
		return err
	}
	defer k.close()
	err = k.upload(produce)
	if err == nil {
		_, err = k.await()
	}
	return pathError("write", req.Path, err)
}

// MkdirAll implements backend.Session.
func (c *Client) MkdirAll(ctx context.Context, path string, perm fs.FileMode) error {
	_, err := c.ask(ctx, &request{Op: opMkdirAll, Path: path, Perm: perm})
	return pathError("mkdir", path, err)
}

// Symlink implements backend.Session.
func (c *Client) Symlink(ctx context.Context, target, path string) error {
	_, err := c.ask(ctx, &request{Op: opSymlink, Path: path, Target: target})
	return pathError("symlink", path, err)
}

// Stat implements backend.Session.
func (c *Client) Stat(ctx context.Context, path string) (backend.FileInfo, error) {
	r, err := c.ask(ctx, &request{Op: opStat, Path: path})
	if err != nil {
		return backend.FileInfo{}, pathError("stat", path, err)
	}
	return c.status(path, r)
}

// Lstat implements backend.Session.
func (c *Client) Lstat(ctx context.Context, path string) (backend.FileInfo, error) {
	if c.version < filesVersion {
		return c.lstatByListing(ctx, path)
	}
	r, err := c.ask(ctx, &request{Op: opLstat, Path: path})
	if err != nil {
		return backend.FileInfo{}, pathError("lstat", path, err)
	}
	return c.status(path, r)
}

// Readlink implements backend.Session.
func (c *Client) Readlink(ctx context.Context, path string) (string, error) {
	r, err := c.askOfFile(ctx, "readlink", &request{Op: opReadlink, Path: path})
	if err != nil {
		return "", err
	}
	if len(r.Files) != 1 || !isTarget(r.Files[0].Name) {
		return "", c.rejectReply(violation("an impossible target of a symlink"))
	}
	return r.Files[0].Name, nil
}

func isTarget(s string) bool { return s != "" && len(s) < maxPath && !strings.Contains(s, "\x00") }

// Chmod implements backend.Session.
func (c *Client) Chmod(ctx context.Context, path string, perm fs.FileMode) error {
	_, err := c.askOfFile(ctx, "chmod", &request{Op: opChmod, Path: path, Perm: perm})
	return err
}

// Remove implements backend.Session.
func (c *Client) Remove(ctx context.Context, path string) error {
	_, err := c.askOfFile(ctx, "remove", &request{Op: opRemove, Path: path})
	return err
}

// Rename implements backend.Session.
func (c *Client) Rename(ctx context.Context, from, to string) error {
	_, err := c.askOfFile(ctx, "rename", &request{Op: opRename, Path: from, Target: to})
	return err
}

// askOfFile makes one of the calls for which earlier guests have no substitute.
func (c *Client) askOfFile(ctx context.Context, op string, req *request) (*reply, error) {
	if err := c.needs(filesVersion, "that"); err != nil {
		return nil, &fs.PathError{Op: op, Path: req.Path, Err: err}
	}
	r, err := c.ask(ctx, req)
	return r, pathError(op, req.Path, err)
}

// status returns the one file that a reply describes.
func (c *Client) status(path string, r *reply) (backend.FileInfo, error) {
	if len(r.Files) != 1 || r.Files[0].Size < 0 {
		return backend.FileInfo{}, c.rejectReply(violation("an impossible file status"))
	}
	info := r.Files[0].unpack()
	info.Name = pathpkg.Base(path)
	return info, nil
}

// ReadDir implements backend.Session.
func (c *Client) ReadDir(ctx context.Context, path string) ([]backend.FileInfo, error) {
	k, err := c.begin(ctx, &request{Op: opReadDir, Path: path})
	if err != nil {
		return nil, err
	}
	defer k.close()
	const entrySize = 64
	var all []backend.FileInfo
	last, size := "", 0
	for {
		r, err := k.await()
		if err != nil {
			return nil, pathError("readdir", path, err)
		}
		if r.More && len(r.Files) == 0 {
			return nil, c.rejectReply(violation("an empty part of a directory's listing"))
		}
		for _, f := range r.Files {
			if !f.isEntry() || f.Name <= last {
				return nil, c.rejectReply(violation("an impossible name in a directory's listing"))
			}
			last, size = f.Name, size+entrySize+len(f.Name)
			all = append(all, f.unpack())
		}
		if size > maxDirBytes {
			return nil, &fs.PathError{Op: "readdir", Path: path, Err: syscall.EFBIG}
		}
		if !r.More {
			return all, nil
		}
	}
}
