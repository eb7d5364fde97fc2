package guest

import (
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
)

func (*guest) SetClock(now time.Time) error {
	return os.NewSyscallError("set the clock", unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano()))))
}

// Reseed makes this clone differ from all others. VMGenID does so too, but it
// races with the resumed processors.
func (*guest) Reseed(entropy *proto.Entropy) error {
	pool, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer pool.Close()
	seed := struct { // struct rand_pool_info
		bits, size int32
		bytes      proto.Entropy
	}{8 * int32(len(entropy)), int32(len(entropy)), *entropy}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, pool.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&seed))); errno != 0 {
		return fmt.Errorf("add entropy: %w", errno)
	}
	// Adding only mixes. The generator would go on with its old key for a minute.
	if err := unix.IoctlSetInt(int(pool.Fd()), unix.RNDRESEEDCRNG, 0); err != nil {
		return fmt.Errorf("reseed: %w", err)
	}
	return nil
}
