//go:build !linux

package dockerfile

import "github.com/sandbox/sandbox/internal/sys/ids"

func imageIDs() ids.Map { return ids.Map{} }
