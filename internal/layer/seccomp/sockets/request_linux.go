package sockets

import (
	"errors"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/proc"
)

const (
	// errRestart is the kernel's ERESTARTSYS. After the signal's handler, the kernel
	// repeats the call or fails it with EINTR, as that handler asks.
	errRestart = unix.Errno(512)

	shortestWait, longestWait = 50 * time.Microsecond, 20 * time.Millisecond
)

var (
	// errAbandoned is for a call that was given up before the broker did anything.
	errAbandoned = errors.New("the call no longer waits")
	// errNotYet asks retry for another attempt.
	errNotYet = errors.New("the call would block")
)

// request is a call that the broker is answering.
type request struct {
	seccomp.Call
	b       *Broker
	denials *spec.Denials
	dir     string // leads to the directory where relative paths start
	opened  []int  // closed when the request ends

	value   int // what the call returns, unless it fails
	replied bool
	moved   time.Time // when the call began to wait, or last sent something
	// rest is set by a call that has to wait. It runs on a goroutine of its own, so that
	// the command's other calls are answered meanwhile.
	rest func() error
}

func (r *request) thread() proc.Process { return proc.Process(r.PID) }

// closeFrom closes all but the first n of the descriptors that the request has opened.
func (r *request) closeFrom(n int) {
	for _, fd := range r.opened[n:] {
		_ = unix.Close(fd)
	}
	r.opened = r.opened[:n]
}

// read fills buf from the command's memory.
func (r *request) read(address uint64, buf []byte) error {
	if len(buf) == 0 {
		return nil
	}
	n, err := r.Read(address, buf)
	switch {
	case !r.Waiting():
		return errAbandoned
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		return r.unreadable()
	case n < len(buf):
		return unix.EFAULT
	}
	return nil
}

func (r *request) unreadable() error {
	r.denials.Add(spec.Denial{
		Kind: spec.DeniedSyscall, Name: r.Name,
		Detail: "without namespaces the caller has to inspect this call, and the host forbids that for this process; run with the namespaces layer",
	})
	return unix.EPERM
}

// address copies a struct sockaddr from the command.
func (r *request) address(pointer, length uint64) ([]byte, error) {
	const longest = 128 // struct sockaddr_storage
	if uint32(length) > longest {
		return nil, unix.EINVAL
	}
	address := make([]byte, uint32(length))
	return address, r.read(pointer, address)
}

func familyOf(address []byte) int {
	if len(address) < 2 {
		return -1
	}
	return int(native.Uint16(address))
}

// socket returns the socket that the call's first argument names.
func (r *request) socket() (socket, error) {
	if r.b.Powers.MakesSockets {
		return r.heldSocket()
	}
	fd, err := r.copyDescriptor(int32(r.Args[0]))
	if err != nil {
		return socket{}, err
	}
	return inspect(fd)
}

// copyDescriptor returns a copy of one of the command's descriptors.
func (r *request) copyDescriptor(theirs int32) (int, error) {
	// Before Linux 6.9, only a process's first thread can have a pidfd.
	const pidfdThread = unix.O_EXCL
	pidfd, err := unix.PidfdOpen(r.PID, pidfdThread)
	if errors.Is(err, unix.EINVAL) {
		pidfd, err = unix.PidfdOpen(r.process(), 0)
	}
	if err != nil {
		return 0, err
	}
	defer unix.Close(pidfd)
	if !r.Waiting() {
		return 0, errAbandoned
	}
	fd, err := unix.PidfdGetfd(pidfd, int(theirs), 0)
	if errors.Is(err, unix.EPERM) {
		return 0, r.unreadable()
	}
	if err == nil {
		r.opened = append(r.opened, fd)
	}
	return fd, err
}

// process returns the id of the calling thread's process.
func (r *request) process() int { return r.thread().Status().Number("Tgid") }

// retry makes an attempt, and arranges further ones for as long as they return errNotYet.
// It stands for a blocking call on s, which fails with timedOut at that socket's timeout.
func (r *request) retry(s socket, timedOut error, attempt func() error) error {
	if err := attempt(); !errors.Is(err, errNotYet) {
		return err
	}
	deadline := s.deadline()
	r.moved = time.Now()
	r.rest = func() error {
		return r.b.poll(&r.moved, func() error {
			if err := attempt(); !errors.Is(err, errNotYet) {
				return err
			}
			switch {
			case !r.Waiting():
				return errAbandoned
			case !deadline.IsZero() && time.Now().After(deadline):
				return timedOut
			}
			return r.interruption()
		})
	}
	return nil
}

// interruption returns errNotYet, unless the thread has a signal pending. Once the broker has
// received a call, signals do not interrupt it, so the broker has to end it with this error.
func (r *request) interruption() error {
	status := r.thread().Status()
	signals := func(field string) uint64 {
		set, _ := strconv.ParseUint(status.Field(field), 16, 64)
		return set
	}
	forThread, forProcess := signals("SigPnd")&^signals("SigBlk"), signals("ShdPnd")&^signals("SigBlk")
	switch {
	case forThread != 0, forProcess != 0 && status.Field("Threads") == "1":
		return errRestart
	case forProcess != 0 && status.Field("Tgid") == status.Field("Pid"):
		// A signal to a process usually goes to its first thread. If it went to another,
		// the program would see errRestart as an errno, which no program expects.
		return unix.EINTR
	}
	return errNotYet
}

// poll calls attempt until that returns anything but errNotYet. It sleeps in between,
// because poll(2) would take one of the caller's threads for each call that waits. The
// sleeps grow with the time since the last progress, which attempt may update.
func (b *Broker) poll(progress *time.Time, attempt func() error) error {
	for {
		select {
		case <-b.ctx.Done():
			return errAbandoned
		case <-time.After(min(shortestWait+time.Since(*progress)/4, longestWait)):
		}
		if err := attempt(); !errors.Is(err, errNotYet) {
			return err
		}
	}
}
