//go:build unix

package owner

import (
	"io/fs"
	"syscall"
)

// Of returns the ids of a file's owner and group.
func Of(info fs.FileInfo) (uid, gid uint32) {
	st := info.Sys().(*syscall.Stat_t)
	return st.Uid, st.Gid
}

// Device identifies a file's file system.
func Device(info fs.FileInfo) uint64 {
	return uint64(info.Sys().(*syscall.Stat_t).Dev) //nolint:unconvert // its type depends on the system
}

// Allocated returns the bytes that a file takes on disk.
func Allocated(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// SharedInode returns the inode number of a regular file that has several names, and otherwise 0.
func SharedInode(info fs.FileInfo) uint64 {
	if st := info.Sys().(*syscall.Stat_t); st.Nlink > 1 && info.Mode().IsRegular() {
		return st.Ino
	}
	return 0
}
