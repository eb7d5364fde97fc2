package state

import (
	"path/filepath"

	"golang.org/x/sys/unix"
)

// HoldsUppers reports whether the file system of base, which has the same meaning as in
// Open, can hold an overlay's upper layer. It creates nothing.
func HoldsUppers(base string) bool {
	if base == "" {
		base, _ = defaultBase() // Open reports the error
	}
	var fs unix.Statfs_t
	for unix.Statfs(base, &fs) != nil && base != filepath.Dir(base) {
		base = filepath.Dir(base)
	}
	return holdsUppers(&fs)
}

func holdsUppers(fs *unix.Statfs_t) bool {
	return fs.Type != unix.OVERLAYFS_SUPER_MAGIC && fs.Type != unix.NFS_SUPER_MAGIC
}

// cramped reports whether a file system is in memory, and too small for an ordinary build.
func cramped(fs *unix.Statfs_t) bool {
	return fs.Type == unix.TMPFS_MAGIC && fs.Blocks > 0 && fs.Blocks*uint64(fs.Bsize) < 1<<30
}
