package baseline

import (
	"io/fs"
	"syscall"
)

// StampOf returns the stamp of a file that os.Lstat described.
func StampOf(info fs.FileInfo) Stamp {
	st := info.Sys().(*syscall.Stat_t)
	return Stamp{st.Ino, st.Ctimespec.Nano(), st.Mtimespec.Nano()}
}
