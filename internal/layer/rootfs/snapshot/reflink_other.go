//go:build !linux && !darwin

package snapshot

import "os"

// createLike is documented in its version for Linux.
func createLike(dir *os.Root, name string, _ *os.File) (f *os.File, cloned bool, err error) {
	f, err = create(dir, name)
	return f, false, err
}
