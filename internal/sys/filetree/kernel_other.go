//go:build !linux

package filetree

import "os"

func copyInKernel(_, _ *os.File, _ int64) int64 { return 0 }
