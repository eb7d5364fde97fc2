//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// smallBody is the size up to which a request needs no memory of its own.
const smallBody = 128 << 10

type command struct {
	id   uint32
	pid  int
	last bool
}

type server struct {
	machine
	commands []command
	null     int
	private  bool // no longer dumpable

	header  wire.Header
	in      []byte // for a small body
	inFiles []int
	out     []byte
}

// serve answers the caller until its socket closes. As PID 1, its exit ends
// everything inside.
func serve() {
	closeInherited()
	syscall.CloseOnExec(wire.Socket)
	signals := openSignalPipe()
	catchSignals()
	must(prctl(prSetChildSubreaper, 1))

	s := &server{in: make([]byte, smallBody)}
	s.fileLimit = inheritedFileLimit()
	null, _, errno := syscall.RawSyscall(syscall.SYS_FCNTL, 0, syscall.F_DUPFD_CLOEXEC, 0)
	if errno != 0 {
		must(errno)
	}
	s.null = int(null)

	// A step can block, and a command can stop a child that has not reached
	// execve. Neither may keep the sandbox alive after its caller.
	hangup := newWatcher(syscall.EPOLLRDHUP, wire.Socket)
	go func() {
		for len(hangup.wait()) == 0 {
		}
		exit(0)
	}()

	input := newWatcher(syscall.EPOLLIN, signals, wire.Socket)
	for {
		var signaled, asked bool
		for _, event := range input.wait() {
			signaled = signaled || event.Fd != wire.Socket
			asked = asked || event.Fd == wire.Socket
		}
		if signaled {
			_, _ = syscall.Read(signals, s.in)
			s.reap()
		}
		if asked {
			s.receive()
		}
	}
}

// openSignalPipe puts a pipe's writing end at signalFD and returns the other.
func openSignalPipe() int {
	var p [2]int
	must(syscall.Pipe2(p[:], syscall.O_CLOEXEC|syscall.O_NONBLOCK))
	r, _, errno := syscall.RawSyscall(syscall.SYS_FCNTL, uintptr(p[0]), syscall.F_DUPFD_CLOEXEC, 0)
	if errno != 0 {
		must(errno)
	}
	must(syscall.Dup3(p[1], signalFD, syscall.O_CLOEXEC))
	must(syscall.Close(p[1]))
	return int(r)
}

// receive serves one request. It never reads past the end of it, so the
// descriptors that come, or find no room, are that request's own.
func (s *server) receive() {
	s.inFiles = fill(bytesOf(&s.header), s.inFiles[:0])
	if !s.private {
		// Not sooner: the caller writes the id maps before its first message,
		// and may do so only while this process is dumpable.
		must(prctl(syscall.PR_SET_DUMPABLE, 0))
		s.private = true
	}
	size := int(s.header.Size)
	if size <= smallBody {
		s.receiveInto(s.in[:size])
	} else {
		s.receiveLarge(size)
	}
	for _, fd := range s.inFiles {
		_ = syscall.Close(fd)
	}
}

// receiveLarge takes memory that it can give back, which the heap's is not.
func (s *server) receiveLarge(size int) {
	body, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANONYMOUS)
	if err == nil {
		s.receiveInto(body)
		_ = syscall.Munmap(body)
		return
	}
	var head wire.Program
	s.inFiles = fill(bytesOf(&head), s.inFiles)
	for left := size - int(unsafe.Sizeof(head)); left > 0; left -= smallBody {
		s.inFiles = fill(s.in[:min(left, smallBody)], s.inFiles)
	}
	s.refuse(&head, syscall.ENOMEM)
}

func (s *server) receiveInto(body []byte) {
	s.inFiles = fill(body, s.inFiles)
	if len(s.inFiles) < int(s.header.Files) {
		s.refuse((*wire.Program)(unsafe.Pointer(&body[0])), syscall.EMFILE)
		return
	}
	s.handle(s.header, body, s.inFiles)
}

// refuse answers a program that could not be received whole.
func (s *server) refuse(head *wire.Program, errno syscall.Errno) {
	done := wire.DoneBody{Step: wire.StepReceive, Errno: uint32(errno)}
	s.reply(wire.Done, s.header.ID, bytesOf(&done), nil, nil)
	if head.Vital != 0 {
		exit(exitFailed)
	}
}

func (s *server) handle(h wire.Header, body []byte, files []int) {
	if h.Kind == wire.Signal {
		done := wire.DoneBody{Step: wire.StepRequest, Errno: uint32(s.signal((*wire.SignalBody)(unsafe.Pointer(&body[0]))))}
		s.reply(wire.Done, h.ID, bytesOf(&done), nil, nil)
		return
	}
	s.load(body, files)
	if h.Kind == wire.Run {
		s.run()
	} else if pid := s.runInChild(); h.Kind == wire.Spawn && s.done.Errno == 0 {
		s.commands = append(s.commands, command{h.ID, pid, s.head.Last != 0})
	}
	s.reply(wire.Done, h.ID, bytesOf(&s.done), s.data[s.head.OutStart:][:s.head.OutSize], s.returned[:s.returns])
	if s.head.Vital != 0 && s.done.Errno != 0 {
		// A failed set-up must stop the command that is queued behind it.
		exit(exitFailed)
	}
	s.unload()
	if h.Kind == wire.Spawn {
		// The child set up its standard streams in the shared table.
		for fd := range uintptr(3) {
			s.pointAtNull(fd)
		}
	}
}

func (s *server) pointAtNull(fd uintptr) {
	_, errno := insist(func() (uintptr, syscall.Errno) {
		_, _, errno := syscall.RawSyscall(syscall.SYS_DUP3, uintptr(s.null), fd, 0)
		return 0, errno
	})
	if errno != 0 {
		must(errno)
	}
}

func (s *server) reply(kind wire.Kind, id uint32, body, rest []byte, files []int) {
	h := wire.Header{Kind: kind, ID: id, Size: uint32(len(body) + len(rest)), Files: uint32(len(files))}
	s.out = append(append(append(s.out[:0], bytesOf(&h)...), body...), rest...)
	if send(wire.Socket, s.out, files) != nil {
		exit(0)
	}
}

func (s *server) signal(req *wire.SignalBody) syscall.Errno {
	sig := syscall.Signal(req.Signal)
	if req.TagMin == 0 && req.TagMax == ^uint64(0) && syscall.Getpid() == 1 {
		_, _, errno := syscall.RawSyscall(syscall.SYS_KILL, ^uintptr(0), uintptr(sig), 0)
		return errno
	}
	if req.TagMax != 0 {
		if !signalTagged(sig, req.TagMin, req.TagMax) {
			return syscall.ESRCH
		}
		return 0
	}
	for _, c := range s.commands {
		if c.id == req.Command {
			_, _, errno := syscall.RawSyscall(syscall.SYS_KILL, uintptr(c.pid), uintptr(sig), 0)
			return errno
		}
	}
	return syscall.ESRCH
}

// reap collects every dead child, and reports those that were commands.
func (s *server) reap() {
	for {
		var status syscall.WaitStatus
		var usage syscall.Rusage
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, &usage)
		if pid <= 0 {
			return
		}
		if status.Stopped() {
			// It made the helper its tracer. Let it go, with the signal that stopped it.
			_, _, _ = syscall.RawSyscall6(syscall.SYS_PTRACE, syscall.PTRACE_DETACH, uintptr(pid), 0, uintptr(status.StopSignal()), 0, 0)
			continue
		}
		for i, c := range s.commands {
			if c.pid != pid {
				continue
			}
			s.commands = append(s.commands[:i], s.commands[i+1:]...)
			end := wire.ExitBody{Status: uint64(status), CPUMicros: cpuMicros(&usage), PeakKiB: usage.Maxrss}
			if c.last {
				// Now the helper's children account for the whole tree.
				killDescendants()
				_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage)
				end.CPUMicros, end.PeakKiB = cpuMicros(&usage), usage.Maxrss
			}
			s.reply(wire.Exit, c.id, bytesOf(&end), nil, nil)
			break
		}
	}
}

func cpuMicros(u *syscall.Rusage) int64 { return (u.Utime.Nano() + u.Stime.Nano()) / 1000 }
