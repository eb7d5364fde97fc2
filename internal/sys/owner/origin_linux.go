package owner

import "golang.org/x/sys/unix"

// DirCopiedUp reports whether an open directory of an upper layer began as a
// directory of the layer below.
func (a *Agent) DirCopiedUp(dir int) bool {
	const attr = "user.overlay.origin"
	_, err := unix.Fgetxattr(dir, attr, nil)
	h, err := a.helperFor(err)
	if h != nil {
		err = h.getxattr(dir, attr, nil)
	}
	return err == nil
}
