package changes

import (
	"cmp"
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// permitted foresees the refusals that would stop a step after others were made.
func (a *applier) permitted(st *step) error {
	me := uint32(os.Geteuid())
	if st.found.isDir() && st.want.isDir() {
		if me != 0 && me != st.found.stat.Uid {
			return unix.EPERM
		}
		return nil
	}
	dir, err := a.host.dir(path.Dir(st.path))
	if err != nil {
		return nil // an earlier step makes it
	}
	var folder, staging unix.Stat_t
	switch err := cmp.Or(unix.Fstat(dir, &folder), unix.Fstat(a.staging.fds[0], &staging)); {
	case err != nil:
		return err
	case folder.Dev != staging.Dev && st.want.exists():
		return unix.EXDEV // a subvolume
	case me == 0 || me == folder.Uid:
		return nil
	case folder.Mode&unix.S_ISVTX != 0 && st.found.exists() && me != st.found.stat.Uid:
		return unix.EPERM
	}
	return unix.Faccessat(dir, ".", unix.W_OK|unix.X_OK, unix.AT_EACCESS)
}

// unlessRefused lets a file stay the caller's where it cannot be given away.
func unlessRefused(err error) error {
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

// ownerFor returns the owner of the file that a step replaces, or else of the
// nearest folder above, and the set-group-id bit that a new folder inherits.
func (a *applier) ownerFor(st *step) (uid, gid int, inherited uint32) {
	like := st.found.stat
	if !st.found.exists() {
		for dir := path.Dir(st.path); ; dir = path.Dir(dir) {
			var err error
			if like, err = a.host.stat(dir); err == nil && like.Mode&typeMask == typeDir || dir == "." {
				break
			}
		}
		inherited = like.Mode & unix.S_ISGID
	}
	switch {
	case os.Geteuid() == 0:
		return int(like.Uid), int(like.Gid), inherited
	case st.found.exists() || inherited != 0:
		return -1, int(like.Gid), inherited
	}
	return -1, os.Getegid(), 0
}
