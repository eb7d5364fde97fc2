//go:build !unix

package owner

import "io/fs"

// A FileInfo tells none of these on Windows.

func Of(fs.FileInfo) (uid, gid uint32) { return 0, 0 }
func Device(fs.FileInfo) uint64        { return 0 }
func Allocated(info fs.FileInfo) int64 { return info.Size() }
func SharedInode(fs.FileInfo) uint64   { return 0 }
