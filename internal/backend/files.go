package backend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"syscall"
	"time"
)

// ErrNoTerminal is the error of resizing a command that has none.
var ErrNoTerminal = errors.New("the command has no terminal")

// FileInfo describes one file.
type FileInfo struct {
	Name    string
	Size    int64
	Mode    fs.FileMode
	ModTime time.Time
}

// Describe keeps the portable part of info.
func Describe(info fs.FileInfo) FileInfo {
	return FileInfo{info.Name(), info.Size(), info.Mode(), info.ModTime()}
}

// ErrNotRegular is the error of reading or writing a FIFO, a device or a socket.
var ErrNotRegular = fmt.Errorf("not a regular file: %w", syscall.EINVAL)

// CheckRegular returns EISDIR or ErrNotRegular for anything but a regular file.
func CheckRegular(info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return syscall.EISDIR
	case !info.Mode().IsRegular():
		return ErrNotRegular
	}
	return nil
}

// Copy is io.Copy until ctx ends.
func Copy(ctx context.Context, w io.Writer, r io.Reader) error {
	_, err := copyUpTo(ctx, w, r, math.MaxInt64)
	return err
}

// copyUpTo reports whether it reached the end of r. It checks ctx between parts, and
// uses io.CopyN so that the kernel can still copy or clone between two files by itself.
func copyUpTo(ctx context.Context, w io.Writer, r io.Reader, limit int64) (whole bool, err error) {
	const part = 4 << 20
	for ; limit > 0; limit -= part {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		_, err := io.CopyN(w, r, min(limit, part))
		if errors.Is(err, io.EOF) {
			return true, nil
		}
		if err != nil {
			return false, err
		}
	}
	return false, nil
}

// CopyAtMost is the copy behind Session.ReadFile.
func CopyAtMost(ctx context.Context, w io.Writer, f fs.File, name string, limit int64) error {
	tooBig := &fs.PathError{Op: "read", Path: name, Err: fmt.Errorf("%w: the limit is %d bytes", syscall.EFBIG, limit)}
	// The size spares a long copy, but a file can grow, and those in /proc report no size.
	if info, err := f.Stat(); err == nil && info.Size() > limit {
		return tooBig
	}
	whole, err := copyUpTo(ctx, w, f, limit)
	if whole || err != nil {
		return err
	}
	if n, _ := f.Read(make([]byte, 1)); n > 0 {
		return tooBig
	}
	return nil
}
