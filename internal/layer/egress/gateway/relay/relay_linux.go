package relay

import (
	"errors"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// splice(2) needs a pipe between two sockets. io.Copy would hold one of 1 MiB for
// each direction, even while it is idle. A few dozen connections would then exceed
// the user's pipe-user-pages-soft, after which every new pipe of that user is tiny
// (pipe(7)). So here a connection borrows a pipe only while bulk data is in flight,
// and small pieces go through a borrowed buffer.
const (
	pipeSize = 1 << 20
	maxPipes = 8
)

type pipe struct{ r, w int }

var pipes struct {
	sync.Mutex
	free  []*pipe
	open  int
	users int // running copies; the last one to finish closes the free pipes
}

// borrowPipe returns an empty pipe, or nil if none can be had.
func borrowPipe() *pipe {
	pipes.Lock()
	defer pipes.Unlock()
	if n := len(pipes.free); n > 0 {
		p := pipes.free[n-1]
		pipes.free = pipes.free[:n-1]
		return p
	}
	if pipes.open == maxPipes {
		return nil
	}
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize) // a smaller one works too
	pipes.open++
	return &pipe{fds[0], fds[1]}
}

// giveBack returns p to the pool. A pipe that may still hold data is closed
// instead, so that no other connection gets those bytes.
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
	pipes.users += delta
	if pipes.users == 0 {
		for _, p := range pipes.free {
			p.closeLocked()
		}
		pipes.free = nil
	}
}

// copySockets is Copy for two TCP connections. For any others it does nothing, and
// handled is false.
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
	bulk := false // whether the last piece was large enough to make splicing worthwhile
	for {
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
		moved()
	}
}

// receive reads the next n bytes into either a borrowed pipe p or a borrowed buffer
// buf. It holds neither while it waits for data.
func receive(in syscall.RawConn, bulk bool) (n int, p *pipe, buf []byte, err error) {
	waitErr := in.Read(func(fd uintptr) bool {
		for {
			p = nil
			if bulk {
				p = borrowPipe()
			}
			if p != nil {
				n, err = splice(int(fd), p.w, pipeSize)
				if n > 0 {
					return true
				}
				p.giveBack(true)
			} else {
				buf = Buffers{}.Get()
				n, err = unix.Read(int(fd), buf)
				if n > 0 {
					return true
				}
				Buffers{}.Put(buf)
			}
			n = 0
			if !errors.Is(err, unix.EINTR) {
				return !errors.Is(err, unix.EAGAIN)
			}
		}
	})
	if waitErr != nil {
		err = waitErr
	}
	return n, p, buf, err
}

// drain writes the left bytes that are in p to out.
func drain(out syscall.RawConn, p *pipe, left int) (err error) {
	waitErr := out.Write(func(fd uintptr) bool {
		for left > 0 {
			var n int
			n, err = splice(p.r, int(fd), left)
			if err == nil {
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
