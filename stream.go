package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/sandbox/sandbox/internal/backend"
)

// Open opens a regular file of any size for reading. The file is also an [io.Seeker] and
// an [io.ReaderAt]. Close it when done. The context bounds its life.
//
// An open file delays no other call. It stays open across [Session.Checkpoint] and
// [Session.Sync], as a running command's would, and fails after [Session.Restore].
func (s *Session) Open(ctx context.Context, name string) (fs.File, error) {
	f, err := s.open(ctx, name)
	if err != nil {
		return nil, prefix(err)
	}
	return f, nil
}

func (s *Session) open(ctx context.Context, name string) (*fileReader, error) {
	f := new(fileReader)
	return f, f.begin(ctx, s, "open", name, func(ctx context.Context, name string) (err error) {
		f.file, err = s.backend.OpenFile(ctx, name)
		return err
	})
}

// Create is [Session.WriteFile] as a stream of any size. The context bounds the writer's life.
// Like a file from [Session.Open], the writer stays open across [Session.Checkpoint] and
// [Session.Sync], and fails after [Session.Restore]. A checkpoint holds what has been written so
// far.
//
// Check the error of Close. It reports that a Write failed, that the session was restored
// or closed first, or that the file was removed or replaced meanwhile. A Write that would
// pass a limit on disk space fails with [syscall.ENOSPC].
func (s *Session) Create(ctx context.Context, name string, perm fs.FileMode) (io.WriteCloser, error) {
	f := new(fileWriter)
	err := f.begin(ctx, s, "write", name, func(ctx context.Context, name string) (err error) {
		f.file, err = s.backend.CreateFile(ctx, name, perm.Perm())
		return err
	})
	if err != nil {
		return nil, prefix(err)
	}
	return f, nil
}

// stream is the life of an open file, which ends with its context or its session.
type stream struct {
	session *Session
	ctx     context.Context
	name    string
	end     func()
	closed  atomic.Bool
}

// begin is fileCall for a call that leaves a file open.
func (f *stream) begin(ctx context.Context, s *Session, op, name string, open func(context.Context, string) error) error {
	f.session, f.ctx, f.name = s, ctx, name
	life, cancel := context.WithCancel(ctx)
	forget := context.AfterFunc(s.life, cancel)
	context.AfterFunc(life, func() { forget() })
	f.end = cancel
	err := s.interruption(ctx)
	if err == nil {
		name, err = s.resolve(life, op, name)
	}
	if err == nil {
		err = open(life, name)
	}
	if err != nil {
		cancel()
		return cmp.Or(s.interruption(ctx), err)
	}
	return nil
}

// do runs a call on the open file. One that is cut short fails with the reason for that.
func (f *stream) do(op string, call func() error) error {
	err := f.ended()
	if err == nil {
		if err = call(); err == nil || errors.Is(err, io.EOF) {
			return err
		}
	}
	return pathError(op, f.name, cmp.Or(f.ended(), err))
}

func (f *stream) ended() error {
	if f.closed.Load() {
		return fs.ErrClosed
	}
	return f.session.interruption(f.ctx)
}

// pathError returns err as package io/fs wants it: an *fs.PathError with the caller's own
// name for the file.
func pathError(op, name string, err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return &fs.PathError{Op: op, Path: name[:min(len(name), maxName)], Err: err}
}

type fileReader struct {
	stream
	file backend.Reader

	mu     sync.Mutex
	offset int64
}

func (f *fileReader) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.do("read", func() error {
		if offset < 0 {
			return syscall.EINVAL
		}
		n, err = f.file.ReadAt(p, offset)
		return err
	})
	return n, err
}

func (f *fileReader) Read(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n, err := f.ReadAt(p, f.offset)
	f.offset += int64(n)
	if n > 0 && errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

func (f *fileReader) Seek(offset int64, whence int) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.do("seek", func() error {
		switch whence {
		case io.SeekStart:
		case io.SeekCurrent:
			offset += f.offset
		case io.SeekEnd:
			info, err := f.file.Stat()
			if err != nil {
				return err
			}
			offset += info.Size
		default:
			return syscall.EINVAL
		}
		if offset < 0 {
			return syscall.EINVAL
		}
		f.offset = offset
		return nil
	})
	return f.offset, err
}

func (f *fileReader) Stat() (fs.FileInfo, error) {
	var info backend.FileInfo
	err := f.do("stat", func() (err error) {
		info, err = f.file.Stat()
		return err
	})
	if err != nil {
		return nil, err
	}
	return fileInfo{info}, nil
}

func (f *fileReader) Close() error {
	if f.closed.Swap(true) {
		return pathError("close", f.name, fs.ErrClosed)
	}
	defer f.end()
	return f.file.Close()
}

type fileWriter struct {
	stream
	file io.WriteCloser

	mu     sync.Mutex
	failed error // of a Write; another one would leave a gap in the file
}

func (f *fileWriter) Write(p []byte) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failed == nil {
		f.failed = f.do("write", func() error {
			n, err = f.file.Write(p)
			return err
		})
	}
	return n, f.failed
}

func (f *fileWriter) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.end()
	err := f.do("close", f.file.Close)
	if f.closed.Swap(true) {
		return err
	}
	return cmp.Or(f.failed, err)
}
