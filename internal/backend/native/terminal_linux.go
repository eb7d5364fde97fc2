package native

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/plan"
)

const (
	masterFlags = unix.O_RDWR | unix.O_NOCTTY | unix.O_NONBLOCK | unix.O_CLOEXEC
	peerFlags   = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
)

// openTerminal returns the command's end of a new terminal. The other end is
// p.terminal, or else the first descriptor that the plan returns.
func (p *process) openTerminal(steps *plan.Plan, size backend.Size) (plan.Arg, error) {
	window := unix.Winsize{Row: size.Rows, Col: size.Cols}
	if p.s.e.namespaces {
		// From the sandbox's own /dev/pts, so that it has a name in there.
		const label = "open a terminal"
		steps.Open(label, plan.A, plan.CWD, "/dev/ptmx", unix.OpenHow{Flags: masterFlags})
		steps.Call(label, unix.SYS_IOCTL, plan.A.Arg(), plan.Int(uint32(unix.TIOCSPTLCK)), plan.Struct(steps, int32(0)))
		steps.Call(label, unix.SYS_IOCTL, plan.A.Arg(), plan.Int(uint32(unix.TIOCSWINSZ)), plan.Struct(steps, window))
		steps.Call(label, unix.SYS_IOCTL, plan.A.Arg(), plan.Int(uint32(unix.TIOCGPTPEER)), plan.Int(peerFlags)).Opens(plan.B)
		steps.Return(plan.A)
		return plan.B.Arg(), nil
	}
	// Landlock keeps the command out of the host's /dev/pts, where its caller's terminals are.
	master, err := unix.Open("/dev/ptmx", masterFlags, 0)
	if err != nil {
		return plan.Null, err
	}
	p.terminal = os.NewFile(uintptr(master), "terminal")
	if err := errors.Join(unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &window)); err != nil {
		return plan.Null, err
	}
	peer, err := openPeer(p.terminal)
	if err != nil {
		return plan.Null, err
	}
	return steps.Give(peer), nil
}

func openPeer(master *os.File) (*os.File, error) {
	raw, err := master.SyscallConn()
	if err != nil {
		return nil, err
	}
	var peer uintptr
	var errno unix.Errno
	if err := raw.Control(func(fd uintptr) { peer, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, unix.TIOCGPTPEER, peerFlags) }); err != nil {
		return nil, err
	}
	if errno != 0 {
		return nil, errno
	}
	return os.NewFile(peer, "terminal"), nil
}

func (p *process) Resize(size backend.Size) error {
	if p.terminal == nil {
		return backend.ErrNoTerminal
	}
	raw, err := p.terminal.SyscallConn()
	if err == nil && raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	}) != nil {
		return os.ErrProcessDone
	}
	return err
}
