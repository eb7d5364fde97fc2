//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// smallBody is the size of the buffer that all requests share. A larger request
// gets a memory mapping of its own.
const smallBody = 128 << 10

// command is a running process that a Spawn request started.
type command struct {
	id   uint32 // of the request
	pid  int
	last bool // see wire.Program.Last
}

// server is the helper's state.
type server struct {
	interpreter
	commands     []command
	signals      int // the other end of the socket at signalFD
	null         int // a descriptor of /dev/null
	input        watcher
	reportReaped bool // see wire.Program.ReportReaped

	header  wire.Header
	in      []byte // for a small body
	inFiles []int
}

// helper is this process, if it is one. The forker has filled in what all helpers have in common.
var helper server

// start does what needs nothing from the caller.
func (s *server) start() {
	setName(wire.ArgHelper)
	// Orphaned descendants become the helper's children even when it is not PID 1.
	prctl(prSetChildSubreaper, 1)
	// The forker has /dev/null as its standard input, and at signalFD and wire.Spare.
	s.null = check(syscall.RawSyscall(syscall.SYS_FCNTL, 0, syscall.F_DUPFD_CLOEXEC, 0))
	var pair [2]int32
	check(syscall.RawSyscall6(syscall.SYS_SOCKETPAIR, syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0, uintptr(unsafe.Pointer(&pair)), 0, 0))
	check(syscall.RawSyscall(syscall.SYS_DUP3, uintptr(pair[1]), signalFD, syscall.O_CLOEXEC))
	closeFD(int(pair[1]))
	s.signals = int(pair[0])
	s.input.open()
	s.input.add(s.signals, syscall.EPOLLIN, signalFD)
	s.input.add(wire.Socket, syscall.EPOLLIN, wire.Socket)
	side.start()
}

// serve is the helper's main loop. It answers the caller's requests and reaps
// children until the caller's socket closes, and then exits. In a PID namespace the
// helper is PID 1, so the kernel then kills every process inside
// (pid_namespaces(7)). Elsewhere the warden does.
func (s *server) serve() {
	for {
		var signaled, asked bool
		for _, event := range s.input.wait() {
			signaled = signaled || event.Fd == signalFD
			asked = asked || event.Fd == wire.Socket
		}
		if signaled {
			read(s.signals, s.in)
			s.reap()
		}
		if asked {
			s.receive()
		}
	}
}

// failFirst answers the first request with the error that has kept the helper from starting, and exits.
func (s *server) failFirst(step int32, errno syscall.Errno) {
	fill(bytesOf(&s.header), nil)
	done := wire.DoneBody{Step: step, Errno: uint32(errno)}
	s.reply(wire.Done, s.header.ID, bytesOf(&done), nil, nil)
	exit(exitFailed)
}

// receive reads and serves one request.
//
// When the helper is at its descriptor limit, the kernel drops the descriptors that
// arrive with a message. receive never reads past the end of a request, so it knows
// which request lost them, and only that one fails.
func (s *server) receive() {
	s.inFiles = fill(bytesOf(&s.header), s.inFiles[:0])
	size := int(s.header.Size)
	if size <= smallBody {
		s.receiveInto(s.in[:size])
	} else {
		s.receiveLarge(size)
	}
	for _, fd := range s.inFiles {
		closeFD(fd)
	}
}

// receiveLarge reads a body into a temporary mapping.
func (s *server) receiveLarge(size int) {
	if body := allocate[byte](size); body != nil {
		s.receiveInto(body)
		free(body)
		return
	}
	// Read and drop the body, so that the next request is still found.
	var head wire.Program
	s.inFiles = fill(bytesOf(&head), s.inFiles)
	for left := size - int(unsafe.Sizeof(head)); left > 0; left -= smallBody {
		s.inFiles = fill(s.in[:min(left, smallBody)], s.inFiles)
	}
	s.refuse(&head, syscall.ENOMEM)
}

// receiveInto reads a request's body and serves the request, if all of its
// descriptors arrived.
func (s *server) receiveInto(body []byte) {
	s.inFiles = fill(body, s.inFiles)
	if len(s.inFiles) < int(s.header.Files) {
		s.refuse((*wire.Program)(unsafe.Pointer(&body[0])), syscall.EMFILE)
		return
	}
	s.handle(s.header, body, s.inFiles)
}

// refuse answers a program that could not be received whole, without running it.
func (s *server) refuse(head *wire.Program, errno syscall.Errno) {
	done := wire.DoneBody{Step: wire.StepReceive, Errno: uint32(errno)}
	s.reply(wire.Done, s.header.ID, bytesOf(&done), nil, nil)
	if head.Vital != 0 {
		exit(exitFailed)
	}
}

// handle carries out a request and sends its Done.
func (s *server) handle(h wire.Header, body []byte, files []int) {
	if h.Kind == wire.Signal {
		done := wire.DoneBody{Step: wire.StepRequest, Errno: uint32(s.signal((*wire.SignalBody)(unsafe.Pointer(&body[0]))))}
		s.reply(wire.Done, h.ID, bytesOf(&done), nil, nil)
		return
	}
	s.load(body, files)
	s.reportReaped = s.reportReaped || s.head.ReportReaped != 0
	if h.Kind == wire.Run {
		s.run()
	} else {
		pid := s.runInChild()
		if h.Kind == wire.Spawn && s.done.Errno == 0 {
			s.commands = push(s.commands, command{h.ID, pid, s.head.Last != 0})
		}
	}
	s.reply(wire.Done, h.ID, bytesOf(&s.done), s.data[s.head.OutStart:][:s.head.OutSize], s.returned[:s.returns])
	if s.head.Vital != 0 && s.done.Errno != 0 {
		// A failed set-up must stop the command that is queued behind it.
		exit(exitFailed)
	}
	s.unload()
	if h.Kind == wire.Spawn {
		// The child put the command's standard streams at 0, 1 and 2 of the shared
		// descriptor table. While the helper holds them, their readers see no EOF.
		for fd := range uintptr(3) {
			s.pointAtNull(fd, 0)
		}
		s.pointAtNull(wire.Spare, syscall.O_CLOEXEC)
	}
}

// pointAtNull replaces the descriptor fd with /dev/null.
func (s *server) pointAtNull(fd, flags uintptr) {
	_, errno := retryForDescriptor(func() (uintptr, syscall.Errno) {
		_, _, errno := syscall.RawSyscall(syscall.SYS_DUP3, uintptr(s.null), fd, flags)
		return 0, errno
	})
	if errno != 0 {
		exit(exitFailed)
	}
}

// reply sends a message to the caller, and exits if the caller is gone.
func (s *server) reply(kind wire.Kind, id uint32, body, rest []byte, files []int) {
	h := wire.Header{Kind: kind, ID: id, Size: uint32(len(body) + len(rest)), Files: uint32(len(files))}
	var head [64]byte
	size := copy(head[:], bytesOf(&h))
	size += copy(head[size:], body)
	if send(wire.Socket, head[:size], files) != 0 || send(wire.Socket, rest, nil) != 0 {
		exit(0)
	}
}

// signal serves a Signal request. It returns ESRCH if no process matched.
func (s *server) signal(req *wire.SignalBody) syscall.Errno {
	sig := syscall.Signal(req.Signal)
	if req.MarkMin == 0 && req.MarkMax == ^uint64(0) && syscall.Getpid() == 1 {
		// kill(-1) from PID 1 reaches every other process in the namespace.
		return kill(-1, sig)
	}
	if req.MarkMax != 0 {
		found := signalMarked(sig, req.MarkMin, req.MarkMax)
		if !found {
			return syscall.ESRCH
		}
		return 0
	}
	for _, c := range s.commands {
		if c.id == req.Command {
			return kill(c.pid, sig)
		}
	}
	return syscall.ESRCH
}

// reap collects every dead child, and reports those that were commands.
func (s *server) reap() {
	for {
		var status syscall.WaitStatus
		var usage syscall.Rusage
		pid, mark := -1, uint64(0)
		if s.reportReaped {
			if pid, mark = nextToReap(); pid <= 0 {
				return
			}
		}
		pid, _ = wait(pid, syscall.WNOHANG, &status, &usage)
		if pid <= 0 {
			return
		}
		if status.Stopped() {
			// Without WUNTRACED, wait4 reports a stop only to a tracer, so this child
			// called PTRACE_TRACEME. Detach, and pass on the signal that stopped it.
			_, _, _ = syscall.RawSyscall6(syscall.SYS_PTRACE, syscall.PTRACE_DETACH, uintptr(pid), 0, uintptr(status.StopSignal()), 0, 0)
			continue
		}
		if s.reportReaped {
			reaped := wire.ReapedBody{Mark: mark, CPUMicros: cpuMicros(&usage)}
			s.reply(wire.Reaped, 0, bytesOf(&reaped), nil, nil)
		}
		for i, c := range s.commands {
			if c.pid != pid {
				continue
			}
			last := len(s.commands) - 1
			s.commands[i], s.commands = s.commands[last], s.commands[:last]
			end := wire.ExitBody{Status: uint64(status), CPUMicros: cpuMicros(&usage), PeakKiB: usage.Maxrss}
			if c.last {
				// Once every descendant is reaped, RUSAGE_CHILDREN covers the whole
				// tree.
				killDescendants()
				_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage)
				end.CPUMicros, end.PeakKiB = cpuMicros(&usage), usage.Maxrss
			}
			s.reply(wire.Exit, c.id, bytesOf(&end), nil, nil)
			break
		}
	}
}

// nextToReap returns a child that can be waited for, or 0, and the mark that the wait would destroy.
func nextToReap() (pid int, mark uint64) {
	const anyChild, pidField = 0, 4
	var info [32]int32 // a siginfo_t
	_, _, _ = syscall.RawSyscall6(syscall.SYS_WAITID, anyChild, 0, uintptr(unsafe.Pointer(&info)),
		syscall.WEXITED|syscall.WNOHANG|syscall.WNOWAIT|syscall.WALL, 0, 0)
	pid = int(info[pidField])
	mark, _ = markOf(pid)
	return pid, mark
}

func cpuMicros(u *syscall.Rusage) int64 { return (u.Utime.Nano() + u.Stime.Nano()) / 1000 }
