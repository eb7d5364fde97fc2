package changes

import (
	"errors"

	"golang.org/x/sys/unix"
)

// place is an entry of an open directory.
type place struct {
	dir  int
	name string
}

// renameat2 is a variable so that tests can imitate NFS, which takes no flags.
var renameat2 = unix.Renameat2

func rename(from, to place, flags uint) error {
	return write(func() error { return renameat2(from.dir, from.name, to.dir, to.name, flags) })
}

// renameNew renames to a name that must not exist. On a file system without
// RENAME_NOREPLACE it falls back to a plain rename.
func renameNew(from, to place) error {
	err := rename(from, to, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) {
		return rename(from, to, 0)
	}
	return err
}

// exchange swaps a staged entry with the host's. After an error that does not
// match ErrUnfinished, both are where they were.
func exchange(staged, real place) error {
	err := rename(staged, real, unix.RENAME_EXCHANGE)
	if !errors.Is(err, unix.EINVAL) {
		return err
	}
	// The file system lacks RENAME_EXCHANGE. A hard link keeps the old file, so that one
	// rename can replace it atomically. Where that fails, as for a directory or a change
	// of type, two renames leave the path missing for a moment.
	aside := place{staged.dir, staged.name + ".old"}
	err = write(func() error { return unix.Linkat(real.dir, real.name, aside.dir, aside.name, 0) })
	if err == nil {
		err = rename(staged, real, 0)
		if err != nil {
			_ = unix.Unlinkat(aside.dir, aside.name, 0)
		}
	}
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, errors.ErrUnsupported) {
		err = replaceByRenames(staged, real, aside)
	}
	if err != nil {
		return err
	}
	if err := rename(aside, staged, 0); err != nil {
		return unfinished(err)
	}
	return nil
}

func replaceByRenames(staged, real, aside place) error {
	if err := rename(real, aside, 0); err != nil {
		return err
	}
	err := rename(staged, real, 0)
	if err == nil {
		return nil
	}
	if errUndo := rename(aside, real, 0); errUndo != nil {
		return unfinished(err)
	}
	return err
}
