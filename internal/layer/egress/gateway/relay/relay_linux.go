package relay

import (
	"errors"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// io.Copy would splice too, but holds a 1 MiB pipe for each idle direction. A
// few dozen connections would use up the user's pipe allowance, which shrinks
// every new pipe of theirs. Here a connection borrows a pipe only while bulk
// data is in flight, and small pieces go through a borrowed buffer.
const (
	pipeSize = 1 << 20
	maxPipes = 8
)

type pipe struct{ r, w int }

var pipes struct {
	sync.Mutex
	free  []*pipe
	open  int
	users int // the last to leave closes the free pipes
}

func borrowPipe() *pipe {
	pipes.Lock()
	defer pipes.Unlock()
	if n := len(pipes.free); n > 0 {
		p := pipes.free[n-1]
		pipes.free = pipes.free[:n-1]
		return p
	}
	var fds [2]int
	if pipes.open == maxPipes || unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize) // a smaller one works too
	pipes.open++
	return &pipe{fds[0], fds[1]}
}

func (p *pipe) giveBack(empty bool) {
	pipes.Lock()
	defer pipes.Unlock()
	if empty {
		pipes.free = append(pipes.free, p)
	} else {
		p.closeLocked()
	}
}

func (p *pipe) closeLocked() {
	unix.Close(p.r)
	unix.Close(p.w)
	pipes.open--
}

func countUser(delta int) {
	pipes.Lock()
	defer pipes.Unlock()
	if pipes.users += delta; pipes.users == 0 {
		for _, p := range pipes.free {
			p.closeLocked()
		}
		pipes.free = nil
	}
}

func copySockets(dst, src net.Conn, moved func()) (handled bool, err error) {
	to, ok1 := dst.(*net.TCPConn)
	from, ok2 := src.(*net.TCPConn)
	if !ok1 || !ok2 {
		return false, nil
	}
	in, err1 := from.SyscallConn()
	out, err2 := to.SyscallConn()
	if err := errors.Join(err1, err2); err != nil {
		return true, err
	}
	countUser(1)
	defer countUser(-1)
	for bulk := false; ; moved() {
		n, p, buf, err := receive(in, bulk)
		if n == 0 {
			return true, err
		}
		if p != nil {
			err = drain(out, p, n)
			p.giveBack(err == nil)
		} else {
			_, err = to.Write(buf[:n])
			Buffers{}.Put(buf)
		}
		if err != nil {
			return true, err
		}
		bulk = n >= bufferSize/4
	}
}

// receive waits for data while holding nothing. The n bytes are in p or buf.
func receive(in syscall.RawConn, bulk bool) (n int, p *pipe, buf []byte, err error) {
	waitErr := in.Read(func(fd uintptr) bool {
		for {
			if p = nil; bulk {
				p = borrowPipe()
			}
			if p != nil {
				if n, err = splice(int(fd), p.w, pipeSize); n > 0 {
					return true
				}
				p.giveBack(true)
			} else {
				buf = Buffers{}.Get()
				if n, err = unix.Read(int(fd), buf); n > 0 {
					return true
				}
				Buffers{}.Put(buf)
			}
			if n = 0; !errors.Is(err, unix.EINTR) {
				return !errors.Is(err, unix.EAGAIN)
			}
		}
	})
	if waitErr != nil {
		err = waitErr
	}
	return n, p, buf, err
}

func drain(out syscall.RawConn, p *pipe, left int) (err error) {
	waitErr := out.Write(func(fd uintptr) bool {
		for left > 0 {
			var n int
			if n, err = splice(p.r, int(fd), left); err == nil {
				left -= n
			} else if !errors.Is(err, unix.EINTR) {
				return !errors.Is(err, unix.EAGAIN)
			}
		}
		return true
	})
	if waitErr != nil {
		return waitErr
	}
	return err
}

func splice(from, to, size int) (int, error) {
	n, err := unix.Splice(from, nil, to, nil, size, unix.SPLICE_F_NONBLOCK)
	return int(n), err
}
