package snapshot

import (
	"os"

	"golang.org/x/sys/unix"
)

// createLike creates a file, and reports whether it could make it a reflink of src.
// Otherwise the file is empty.
func createLike(dir *os.Root, name string, src *os.File) (f *os.File, cloned bool, err error) {
	if f, err = create(dir, name); err != nil {
		return nil, false, err
	}
	if err := unix.IoctlFileClone(int(f.Fd()), int(src.Fd())); err != nil {
		return f, false, nil
	}
	return f, true, nil
}
