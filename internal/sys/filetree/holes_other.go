//go:build !linux && !darwin

package filetree

import "os"

func seekData(_ *os.File, at, size int64) (start, end int64, err error) { return at, size, nil }
