//go:build unix

package backend

import (
	"io/fs"
	"syscall"
)

func unlinked(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink == 0 }
