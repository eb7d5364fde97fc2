package ids

import (
	"cmp"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// AsFileOwner runs do on a thread whose new files get the given owner, and that keeps root's
// rights over all others. It is for a root caller. See setfsuid(2).
func AsFileOwner(uid, gid uint32, do func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		undo, err := takeFileOwner(int(uid), int(gid))
		if err == nil {
			err = do()
		}
		// A thread that stays locked ends with its goroutine. That would kill the children
		// which it has started with a parent-death signal, so it is the last resort.
		if undo() == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

func takeFileOwner(uid, gid int) (undo func() error, err error) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var caps [2]unix.CapUserData
	if err := unix.Capget(&header, &caps[0]); err != nil {
		return func() error { return nil }, err
	}
	// A change of ids clears the file capabilities of the thread, and the dumpable flag of
	// the whole process.
	dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	take := func(uid, gid int) error {
		err := cmp.Or(unix.Setfsgid(gid), unix.Setfsuid(uid), unix.Capset(&header, &caps[0]))
		if dumpable == 1 {
			err = cmp.Or(err, unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
		}
		if err != nil {
			return fmt.Errorf("make files as %d:%d: %w", uid, gid, err)
		}
		return nil
	}
	return func() error { return take(unix.Geteuid(), unix.Getegid()) }, take(uid, gid)
}
