package guest

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/vm/proto"
)

// Hello makes this clone differ from all others. VMGenID does so too, but it
// races with the resumed processors.
func (*guest) Hello(h proto.Hello) error {
	now := unix.NsecToTimespec(h.Now)
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return fmt.Errorf("set the clock: %w", err)
	}
	pool, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer pool.Close()
	seed := struct { // struct rand_pool_info
		bits, size int32
		bytes      [len(h.Entropy)]byte
	}{8 * int32(len(h.Entropy)), int32(len(h.Entropy)), h.Entropy}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, pool.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&seed))); errno != 0 {
		return fmt.Errorf("add entropy: %w", errno)
	}
	// Adding only mixes. The generator would go on with its old key for a minute.
	if err := unix.IoctlSetInt(int(pool.Fd()), unix.RNDRESEEDCRNG, 0); err != nil {
		return fmt.Errorf("reseed: %w", err)
	}
	return nil
}
