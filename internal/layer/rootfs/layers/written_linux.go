package layers

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// A file's ctime tells when a command last changed it, but a copy gets a new one. So a copy has
// the original's in writtenAttr, which an overlay neither shows nor copies up. A whiteout can
// have no such attribute, and has it as its mtime, with an atime of zero.
const writtenAttr = "user.overlay.written"

// Written returns when a command last changed an entry of a layer, in Unix nanoseconds. fd is
// the open entry if it is a regular file or a directory, and otherwise -1.
func Written(fd int, st *unix.Stat_t) int64 {
	var value [8]byte
	if owner.Whiteout(st) && st.Atim.Nano() == 0 {
		return st.Mtim.Nano()
	} else if fd < 0 {
		return st.Ctim.Nano()
	}
	if n, _ := unix.Fgetxattr(fd, writtenAttr, value[:]); n == len(value) {
		return int64(binary.BigEndian.Uint64(value[:]))
	}
	return st.Ctim.Nano()
}

// Written is the package's Written for a directory that some layer has.
func (d *Dir) Written(st *unix.Stat_t) int64 {
	if len(d.fds) == 0 {
		return Written(-1, st)
	}
	return Written(d.fds[0], st)
}

// carryWritten gives an open copy the time of its open source. Without it the copy only seems younger.
func carryWritten(to, from int, st *unix.Stat_t) {
	_ = unix.Fsetxattr(to, writtenAttr, binary.BigEndian.AppendUint64(nil, uint64(Written(from, st))), 0)
}

// copyWhiteout is whiteout for one that a layer has.
func (r *copying) copyWhiteout(t *target, name string, st *unix.Stat_t) error {
	if err := r.whiteout(t, name); err != nil {
		return err
	}
	return unix.UtimesNanoAt(t.fd, name, []unix.Timespec{{}, unix.NsecToTimespec(Written(-1, st))}, unix.AT_SYMLINK_NOFOLLOW)
}
