package changes

import (
	"cmp"
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// permitted predicts whether the kernel would refuse a step, so that Apply can fail
// before it has changed anything.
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
	var parent, staging unix.Stat_t
	switch err := cmp.Or(unix.Fstat(dir, &parent), unix.Fstat(a.staging.fds[0], &staging)); {
	case err != nil:
		return err
	case parent.Dev != staging.Dev && st.want.exists():
		return unix.EXDEV // a subvolume
	case me == 0 || me == parent.Uid:
		return nil
	case parent.Mode&unix.S_ISVTX != 0 && st.found.exists() && me != st.found.stat.Uid:
		return unix.EPERM
	}
	return unix.Faccessat(dir, ".", unix.W_OK|unix.X_OK, unix.AT_EACCESS)
}

// unlessRefused ignores the errors of a chown that is not allowed. The file then stays
// the caller's.
func unlessRefused(err error) error {
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

// ownerFor returns the ids to chown a step's new file to, where -1 means no change. They
// come from the file that it replaces, or else from the nearest existing directory
// above. inherited is the setgid bit that a new directory takes from there.
func (a *applier) ownerFor(st *step) (uid, gid int, inherited uint32) {
	like := st.found.stat
	if !st.found.exists() {
		for dir := path.Dir(st.path); ; dir = path.Dir(dir) {
			var err error
			like, err = a.host.stat(dir)
			if err == nil && like.Mode&typeMask == typeDir || dir == "." {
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
