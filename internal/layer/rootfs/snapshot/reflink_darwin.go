package snapshot

import (
	"os"

	"golang.org/x/sys/unix"
)

// createLike is documented in its version for Linux.
func createLike(dir *os.Root, name string, src *os.File) (f *os.File, cloned bool, err error) {
	at, err := dir.Open(".")
	if err != nil {
		return nil, false, err
	}
	defer at.Close()
	if err := unix.Fclonefileat(int(src.Fd()), int(at.Fd()), name, unix.CLONE_NOOWNERCOPY); err != nil {
		f, err = create(dir, name)
		return f, false, err
	}
	// A clone has its source's mode and flags, which may forbid writing.
	if err := dir.Chmod(name, 0o600); err != nil {
		return nil, false, err
	}
	f, err = dir.OpenFile(name, os.O_RDWR, 0)
	return f, true, err
}
