//go:build unix

package events

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

const noFollow = syscall.O_NOFOLLOW

// checkOwn refuses a file that someone else could change.
func checkOwn(info fs.FileInfo) error {
	switch status := info.Sys().(*syscall.Stat_t); {
	case int(status.Uid) != os.Geteuid():
		return errors.New("the file belongs to another user")
	case status.Nlink > 1:
		return errors.New("the file has another name, a hard link, which a command might reach")
	}
	return nil
}
