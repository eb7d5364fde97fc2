package copyin

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// typeRemoval marks an entry that removes its path, as a character device does in an overlay.
const typeRemoval = tar.TypeChar

// Update is Unpack over an earlier copy, for an archive that Pack wrote with Tracking.
// Each file is made in the directory staging and then renamed, so nobody reads a part of one.
func Update(r io.Reader, top, staging string) error {
	dir, err := os.Open(staging)
	if err != nil {
		return err
	}
	defer dir.Close()
	u := &unpacker{top: top, buffer: make([]byte, 64<<10)}
	return u.each(r, func(h *tar.Header, content io.Reader) error { return u.update(h, content, int(dir.Fd())) })
}

func (u *unpacker) update(h *tar.Header, content io.Reader, staging int) error {
	const draft = "draft"
	name := path.Clean(h.Name)
	if h.Typeflag == typeRemoval {
		return os.RemoveAll(path.Join(u.top, name))
	}
	dir, err := u.parent(path.Dir(name))
	if err != nil {
		return err
	}
	base := path.Base(name)
	var old unix.Stat_t
	exists := unix.Fstatat(dir, base, &old, unix.AT_SYMLINK_NOFOLLOW) == nil
	if wasDir := old.Mode&unix.S_IFMT == unix.S_IFDIR; exists && wasDir != (h.Typeflag == tar.TypeDir) {
		if err := os.RemoveAll(path.Join(u.top, name)); err != nil {
			return err
		}
	}
	if h.Typeflag == tar.TypeDir {
		return errors.Join(u.create(dir, base, h, content), unix.Fchownat(dir, base, h.Uid, h.Gid, unix.AT_SYMLINK_NOFOLLOW))
	}
	// The draft stays after a failure, and after a rename onto another link to the same file.
	defer func() { _ = unix.Unlinkat(staging, draft, 0) }()
	if err := u.create(staging, draft, h, content); err != nil {
		return err
	}
	return unix.Renameat(staging, draft, dir, base)
}
