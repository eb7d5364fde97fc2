//go:build !linux && !darwin

package baseline

import "io/fs"

// StampOf returns the stamp of a file that os.Lstat described.
func StampOf(info fs.FileInfo) Stamp {
	modified := info.ModTime().UnixNano()
	return Stamp{Changed: modified, Modified: modified}
}
