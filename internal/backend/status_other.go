//go:build !unix

package backend

import "io/fs"

// Windows refuses to remove a file that Go has open.
func unlinked(fs.FileInfo) bool { return false }
