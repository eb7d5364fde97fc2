package changes

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/kernel"
)

// AwaitFileClock waits until any further change to a file gets a timestamp later than
// since. The kernel takes timestamps from CLOCK_REALTIME_COARSE, which lags the real
// time by up to one tick.
func AwaitFileClock(since time.Time) {
	for deadline := time.Now().Add(50 * time.Millisecond); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
		var now unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil || now.Nano() > since.UnixNano() || advanceFileClock() > since.UnixNano() {
			return
		}
	}
}

// hasFineTimestamps reports whether advanceFileClock can work.
var hasFineTimestamps = sync.OnceValue(func() bool { return kernel.Running().AtLeast(6, 13) })

// advanceFileClock tries to spare that wait, and returns the earliest timestamp that a change can
// now get, or 0. Since Linux 6.13, a file whose times were read gets an exact one at its next
// change, and no file on any file system gets an earlier one after that. See the kernel's
// Documentation/filesystems/multigrain-ts.rst.
func advanceFileClock() int64 {
	if !hasFineTimestamps() {
		return 0
	}
	var st unix.Stat_t
	// The first file moves the clock. The second shows what any other file then gets.
	for _, touch := range []bool{true, false} {
		fd, err := unix.MemfdCreate("clock", unix.MFD_CLOEXEC)
		if err != nil {
			return 0
		}
		if err = unix.Fstat(fd, &st); err == nil && touch {
			err = unix.Fchmod(fd, 0o600)
		}
		unix.Close(fd)
		if err != nil {
			return 0
		}
	}
	return st.Ctim.Nano()
}
