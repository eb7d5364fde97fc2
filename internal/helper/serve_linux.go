//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/wire"
)

const headerSize = int(unsafe.Sizeof(wire.Header{}))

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

	in      []byte // received and not yet handled
	inFiles []int
	rights  [1024]byte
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

	s := &server{in: make([]byte, 0, 32<<10)}
	s.fileLimit = inheritedFileLimit()
	null, _, errno := syscall.RawSyscall(syscall.SYS_FCNTL, 0, syscall.F_DUPFD_CLOEXEC, 0)
	if errno != 0 {
		must(errno)
	}
	s.null = int(null)

	// A step can block, and a command can stop a child that has not reached
	// execve. Neither may keep the sandbox alive after its caller.
	go func() {
		for hangup := []pollFD{{fd: wire.Socket, events: pollRdHup}}; ; {
			if poll(hangup); hangup[0].result != 0 {
				exit(0)
			}
		}
	}()

	fds := []pollFD{{fd: int32(signals), events: pollIn}, {fd: wire.Socket, events: pollIn}}
	for {
		poll(fds)
		if fds[0].result != 0 {
			_, _ = syscall.Read(signals, s.rights[:])
			s.reap()
		}
		if fds[1].result != 0 {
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

func (s *server) receive() {
	n, rightsSize, flags, _, err := syscall.Recvmsg(wire.Socket, s.in[len(s.in):cap(s.in)], s.rights[:], syscall.MSG_CMSG_CLOEXEC)
	if err == syscall.EINTR {
		return
	}
	if err != nil || n == 0 {
		exit(0)
	}
	if flags&syscall.MSG_CTRUNC != 0 {
		must(syscall.EMFILE)
	}
	if !s.private {
		// Not sooner: the caller writes the id maps before its first message,
		// and may do so only while this process is dumpable.
		must(prctl(syscall.PR_SET_DUMPABLE, 0))
		s.private = true
	}
	if rightsSize > 0 {
		size := int((*syscall.Cmsghdr)(unsafe.Pointer(&s.rights[0])).Len) - syscall.SizeofCmsghdr
		for _, fd := range unsafe.Slice((*int32)(unsafe.Pointer(&s.rights[syscall.SizeofCmsghdr])), size/4) {
			s.inFiles = append(s.inFiles, int(fd))
		}
	}
	s.in = s.in[:len(s.in)+n]
	for len(s.in) >= headerSize {
		h := *(*wire.Header)(unsafe.Pointer(&s.in[0]))
		end := headerSize + int(h.Size)
		if end > len(s.in) {
			if end > cap(s.in) {
				s.in = append(make([]byte, 0, max(end, 2*cap(s.in))), s.in...)
			}
			return
		}
		s.handle(h, s.in[headerSize:end], s.inFiles[:h.Files])
		for _, fd := range s.inFiles[:h.Files] {
			_ = syscall.Close(fd)
		}
		s.in = s.in[:copy(s.in, s.in[end:])]
		s.inFiles = s.inFiles[:copy(s.inFiles, s.inFiles[h.Files:])]
	}
}

func (s *server) handle(h wire.Header, body []byte, files []int) {
	if h.Kind == wire.Signal {
		done := wire.DoneBody{Step: -1, Errno: uint32(s.signal((*wire.SignalBody)(unsafe.Pointer(&body[0]))))}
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
		for fd := range 3 {
			must(syscall.Dup3(s.null, fd, 0))
		}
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
