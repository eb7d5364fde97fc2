//go:build !unix

package backend

import "os"

// HoldPipe returns nil: here the caller keeps its pipes open until the command has ended.
func HoldPipe(*os.File, bool) *PipeEnd { return nil }
