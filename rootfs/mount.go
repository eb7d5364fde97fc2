package rootfs

import (
	"fmt"

	"github.com/sandbox/sandbox/internal/spec"
)

// MountOption is a setting of sandbox.WithMount.
type MountOption func(*spec.MountSettings) error

// ReadOnly keeps commands from writing to a mount. By default they can.
func ReadOnly() MountOption {
	return func(m *spec.MountSettings) error {
		m.ReadOnly = true
		return nil
	}
}

// Tmpfs makes a mount an empty directory in memory, to which every user can write. It holds at
// most size bytes, and one file for each KiB of those. The size must be at least 4 KiB.
// Checkpoints and saved images leave it out. By default a mount shows a path of the host.
func Tmpfs(size int64) MountOption {
	return func(m *spec.MountSettings) error {
		if size < 4<<10 {
			return fmt.Errorf("tmpfs size %d is under 4 KiB", size)
		}
		m.Size = size
		return nil
	}
}
