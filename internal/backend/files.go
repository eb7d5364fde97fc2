package backend

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
)

// ErrNoTerminal is the error of resizing a command that has none.
var ErrNoTerminal = errors.New("the command has no terminal")

// Describe keeps the portable part of info.
func Describe(info fs.FileInfo) FileInfo {
	return FileInfo{info.Name(), info.Size(), info.Mode(), info.ModTime()}
}

// CopyAtMost is the copy behind Session.ReadFile.
func CopyAtMost(w io.Writer, f fs.File, name string, limit int64) error {
	tooBig := &fs.PathError{Op: "read", Path: name, Err: fmt.Errorf("%w: the limit is %d bytes", syscall.EFBIG, limit)}
	// The size spares a long copy, but a file can grow, and /proc's report none.
	if info, err := f.Stat(); err == nil && info.Size() > limit {
		return tooBig
	}
	if _, err := io.CopyN(w, f, limit); err != nil {
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
	if n, _ := f.Read(make([]byte, 1)); n > 0 {
		return tooBig
	}
	return nil
}
