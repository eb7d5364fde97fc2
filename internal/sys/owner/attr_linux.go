package owner

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Attr is the owner, in the host's ids, and the mode that an entry should have.
type Attr struct {
	Name     string
	UID, GID uint32
	Mode     uint32
	Link     bool // a symlink has no mode of its own
}

// Set gives entries of dir their owners and modes. fchmodat(2) follows symlinks, so
// nobody else may be writing to dir.
func (a *Agent) Set(dir int, attrs []Attr) error {
	for i, at := range attrs {
		// The owner comes first, as changing it clears set-id bits.
		err := unix.Fchownat(dir, at.Name, int(at.UID), int(at.GID), unix.AT_SYMLINK_NOFOLLOW)
		if err == nil && !at.Link {
			err = unix.Fchmodat(dir, at.Name, at.Mode, 0)
		}
		h, err := a.helperFor(err)
		if h != nil {
			return h.set(dir, attrs[i:])
		}
		if err != nil {
			return fmt.Errorf("set the owner and mode of %q: %w", at.Name, err)
		}
	}
	return nil
}
