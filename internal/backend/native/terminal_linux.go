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

func window(size backend.Size) unix.Winsize { return unix.Winsize{Row: size.Rows, Col: size.Cols} }

// openTerminalInside adds the steps that open a terminal in the sandbox's own
// /dev/pts, so that it has a name there. It returns the command's end, and the plan
// returns the master.
func (p *process) openTerminalInside(steps *plan.Plan) plan.Arg {
	const label = "open a terminal"
	steps.Open(label, plan.A, plan.CWD, "/dev/ptmx", unix.OpenHow{Flags: masterFlags})
	steps.Call(label, unix.SYS_IOCTL, plan.A.Arg(), plan.Int(uint32(unix.TIOCSPTLCK)), plan.Struct(steps, int32(0)))
	steps.Call(label, unix.SYS_IOCTL, plan.A.Arg(), plan.Int(uint32(unix.TIOCSWINSZ)), plan.Struct(steps, window(*p.TTY)))
	steps.Call(label, unix.SYS_IOCTL, plan.A.Arg(), plan.Int(uint32(unix.TIOCGPTPEER)), plan.Int(peerFlags)).Opens(plan.B)
	steps.Return(plan.A)
	return plan.B.Arg()
}

// openTerminalOnHost opens a terminal in this process, because Landlock keeps the
// helper out of the host's /dev/pts, where the caller's terminals are. It returns the
// command's end, and sets p.terminal to the master.
func (p *process) openTerminalOnHost(steps *plan.Plan) (plan.Arg, error) {
	master, err := unix.Open("/dev/ptmx", masterFlags, 0)
	if err != nil {
		return plan.Null, err
	}
	p.terminal = os.NewFile(uintptr(master), "terminal")
	err = errors.Join(unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, new(window(*p.TTY))))
	if err != nil {
		return plan.Null, err
	}
	if p.s.e.sharesScratch() {
		if err := p.s.terminals.Adopt(master); err != nil {
			return plan.Null, err
		}
	}
	peer, err := openPeer(p.terminal)
	if err != nil {
		return plan.Null, err
	}
	return steps.Give(peer), nil
}

// openPeer opens the command's end of a terminal, without going through its path.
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
	if err != nil {
		return err
	}
	errClosed := raw.Control(func(fd uintptr) { err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, new(window(size))) })
	if errClosed != nil {
		return os.ErrProcessDone
	}
	return err
}
