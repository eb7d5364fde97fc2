package owner

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The attributes by which an overlay marks a directory as opaque, and a file as copied up.
const (
	OpaqueAttr = "user.overlay.opaque"
	OriginAttr = "user.overlay.origin"
)

// Xattr is an extended attribute.
type Xattr struct {
	Name  string
	Value []byte
}

// Xattrs returns those attributes of an open file that a command can set, sorted by name:
// user attributes and ACLs. It leaves out the overlay's own.
func (a *Agent) Xattrs(fd int) (attrs []Xattr, err error) {
	size, err := unix.Flistxattr(fd, nil)
	if size == 0 || errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	const maxSize = 64 << 10 // of a list, and of a value
	buf := make([]byte, maxSize)
	if size, err = unix.Flistxattr(fd, buf); err != nil {
		return nil, err
	}
	names := strings.Split(string(buf[:size]), "\x00")
	slices.Sort(names)
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return !Settable(name) }) {
		size, err := unix.Fgetxattr(fd, name, buf)
		h, err := a.helperFor(err)
		if h != nil {
			size, err = h.sizedXattr(fd, name, buf)
		}
		if errors.Is(err, unix.ENODATA) {
			continue
		} else if err != nil {
			return nil, err
		}
		attrs = append(attrs, Xattr{name, slices.Clone(buf[:size])})
	}
	return attrs, nil
}

// SetXattr sets an attribute of an open file. Ids in a value are read in the user namespace of
// whoever sets it, so the helper has a value of its own.
func (a *Agent) SetXattr(fd int, name string, value, inHelper []byte) error {
	h, err := a.helperFor(unix.Fsetxattr(fd, name, value, 0))
	if h == nil {
		return err
	}
	return h.setxattr(fd, name, inHelper)
}

// Settable reports whether an attribute is one that Xattrs returns.
func Settable(name string) bool {
	// An overlay stores a command's user.overlay.X as user.overlay.overlay.X.
	overlays := strings.HasPrefix(name, "user.overlay.") && !strings.HasPrefix(name, "user.overlay.overlay.")
	return strings.HasPrefix(name, "user.") && !overlays || strings.HasPrefix(name, "system.posix_acl_")
}
