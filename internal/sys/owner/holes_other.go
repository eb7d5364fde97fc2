//go:build !linux

package owner

import "os"

func skipHole(*os.File, int64) (int64, error) { return 0, nil }

// OpenForWriting cannot be told without Linux's leases.
func OpenForWriting(*os.File) bool { return false }
