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
func CopyAtMost(w io.Writer, r io.Reader, name string, limit int64) error {
	if _, err := io.CopyN(w, r, limit); err != nil {
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
	if n, _ := r.Read(make([]byte, 1)); n > 0 {
		return &fs.PathError{Op: "read", Path: name, Err: fmt.Errorf("%w: the limit is %d bytes", syscall.EFBIG, limit)}
	}
	return nil
}
