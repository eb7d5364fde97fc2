package backend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
)

// Reader is a regular file that is open for reading. It is safe for concurrent use.
type Reader interface {
	io.ReaderAt
	io.Closer
	Stat() (FileInfo, error)
}

// ErrRestored ends what was open in a session when Restore replaced its files.
var ErrRestored = errors.New("the session was restored to a checkpoint meanwhile")

// ErrUnlinked is the error of closing a written file that no longer has a name.
var ErrUnlinked = fmt.Errorf("it was removed or replaced while it was being written: %w", syscall.ENOENT)

// OpenFiles is the set of a sandbox's files that the caller's process holds open. The zero
// value is empty.
type OpenFiles struct {
	mu    sync.Mutex
	files map[*OpenFile]struct{}
}

// Add takes over f, which is closed at the latest when ctx ends.
func (o *OpenFiles) Add(ctx context.Context, f *os.File, written bool) *OpenFile {
	open := &OpenFile{set: o, file: f, written: written}
	open.life, open.end = context.WithCancelCause(ctx)
	o.mu.Lock()
	if o.files == nil {
		o.files = map[*OpenFile]struct{}{}
	}
	o.files[open] = struct{}{}
	o.mu.Unlock()
	context.AfterFunc(open.life, func() { _ = open.release() })
	return open
}

// List returns the files that are open now.
func (o *OpenFiles) List() []*OpenFile {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Keys(o.files))
}

// End closes every file, and returns once no read or write is under way. Later ones fail
// with cause.
func (o *OpenFiles) End(cause error) {
	for _, f := range o.List() {
		f.end(cause)
		_ = f.release()
	}
}

// OpenFile is a member of OpenFiles. It is a Reader or an io.WriteCloser.
type OpenFile struct {
	set     *OpenFiles
	file    *os.File
	written bool
	life    context.Context // its cause says why the file was closed
	end     context.CancelCauseFunc
	busy    sync.RWMutex // held for reading by each use
}

func (f *OpenFile) release() error {
	// Closing interrupts a read that waits, as those of some kernel files do.
	err := f.file.Close()
	f.busy.Lock()
	defer f.busy.Unlock()
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	delete(f.set.files, f)
	return err
}

// Use calls do with the file, unless that has been closed.
func (f *OpenFile) Use(op string, do func(*os.File) error) error {
	f.busy.RLock()
	defer f.busy.RUnlock()
	if f.life.Err() == nil {
		if err := do(f.file); err == nil || f.life.Err() == nil {
			return err
		}
	}
	return &fs.PathError{Op: op, Path: f.file.Name(), Err: context.Cause(f.life)}
}

// ReadAt implements Reader.
func (f *OpenFile) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.Use("read", func(file *os.File) error {
		n, err = file.ReadAt(p, offset)
		return err
	})
	return n, err
}

// Stat implements Reader.
func (f *OpenFile) Stat() (described FileInfo, err error) {
	err = f.Use("stat", func(file *os.File) error {
		info, err := file.Stat()
		if err == nil {
			described = Describe(info)
		}
		return err
	})
	return described, err
}

func (f *OpenFile) Write(p []byte) (n int, err error) {
	err = f.Use("write", func(file *os.File) error {
		n, err = file.Write(p)
		return err
	})
	return n, err
}

// Close reports whatever may have kept written data from being in the sandbox's files.
func (f *OpenFile) Close() error {
	err := f.Use("close", func(file *os.File) error {
		if info, err := file.Stat(); err == nil && f.written && unlinked(info) {
			return &fs.PathError{Op: "close", Path: file.Name(), Err: ErrUnlinked}
		}
		return file.Close()
	})
	f.end(fs.ErrClosed)
	_ = f.release()
	if !f.written {
		return nil
	}
	return err
}
