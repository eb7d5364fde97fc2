//go:build linux || darwin

package filetree

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// seekData moves f to its first data from at on, and returns that run's bounds. Neither
// passes size.
func seekData(f *os.File, at, size int64) (start, end int64, err error) {
	start, err = f.Seek(at, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
		return size, size, nil
	}
	if err == nil {
		end, err = f.Seek(start, unix.SEEK_HOLE)
	}
	if err != nil || end <= start { // the file system cannot tell, and reading zeros works too
		start, end = at, size
	}
	_, err = f.Seek(start, io.SeekStart)
	return start, min(end, size), err
}
