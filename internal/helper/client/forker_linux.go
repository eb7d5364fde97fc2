package client

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// forker is the caller's end of a process that starts helpers. It takes one request at a time.
type forker struct {
	pid, pidfd int
	socket     int         // it blocks, since the poller could be late to hear of an answer
	inherited  inheritance // of the thread that started it
	ended      bool
}

// child is a new helper or warden that has had no request yet.
type child struct{ pid, socket int }

// errOutdated says that a forker no longer is what the caller's own child would be.
var errOutdated = errors.New("the forker is out of date")

// startForker executes the running binary again, in cgroup unless that is nil. It does not wait for
// the forker to be ready.
func startForker(cgroup *os.File) (*forker, error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", os.DevNull, err)
	}
	defer unix.Close(null)
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer unix.Close(theirs)

	attr := &syscall.ProcAttr{
		Dir:   "/",
		Env:   Environ(),
		Files: []uintptr{uintptr(null), uintptr(null), uintptr(null), uintptr(theirs)},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	}
	if cgroup != nil {
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(cgroup.Fd())
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Read first, so that a change during the start counts as one.
	f := &forker{inherited: readInheritance()}
	if f.pid, err = syscall.ForkExec(Self, []string{wire.ArgForker}, attr); err != nil {
		err = fmt.Errorf("%w: %w", ErrStart, err)
	} else {
		f.pidfd, err = openChild(f.pid)
	}
	if err != nil {
		_ = unix.Close(ours)
		return nil, err
	}
	f.socket = ours
	return f, nil
}

// fork asks for a helper. old says that the caller may have changed since the forker started. If fork
// finds the forker dead or out of date, it ends it.
func (f *forker) fork(ctx context.Context, request wire.Fork, old bool) (child, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return child{}, err
	}
	err = f.send(request, theirs)
	_ = unix.Close(theirs)
	var pid int
	if err == nil {
		// The check runs while the forker works. A child does nothing until its first request.
		current := !old || f.isCurrent(request.Dumpable)
		if pid, err = f.receive(ctx, ours); !current && !f.ended {
			f.end()
			err = errOutdated
		}
	}
	if err != nil {
		hangUp(ours)
		_ = unix.Close(ours)
		if pid > 0 {
			_, _ = reap(pid)
		}
		return child{}, err
	}
	return child{pid, ours}, nil
}

// isCurrent reports whether the forker has what a new child of the calling thread would inherit.
func (f *forker) isCurrent(dumpable bool) bool {
	if f.inherited == "" || readInheritance() != f.inherited {
		return false
	}
	// No file shows a Landlock domain, but a thread that has entered one cannot inspect the
	// processes that it has left outside.
	if _, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", f.pid)); err == nil || dumpable {
		return err == nil
	}
	// Nobody can inspect this forker, so it serves only a thread that cannot have entered a domain.
	noNewPrivs, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	return noNewPrivs == 0 && !ids.Holds(unix.CAP_SYS_ADMIN)
}

func (f *forker) send(request wire.Fork, socket int) error {
	body := unsafe.Slice((*byte)(unsafe.Pointer(&request)), unsafe.Sizeof(request))
	// The socket is empty, so this cannot block.
	err := unix.Sendmsg(f.socket, body, unix.UnixRights(socket), nil, unix.MSG_NOSIGNAL)
	switch {
	case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
		return withStatus(ErrHelperGone, f.end())
	case err != nil:
		return fmt.Errorf("%w: %w", ErrStart, err)
	}
	return nil
}

// patience is how long a forker may still take once its request has been cancelled. It is shared,
// so only one that is stuck is given up on.
const patience = time.Second

// receive returns the pid of the child that was asked for. socket leads to that child.
func (f *forker) receive(ctx context.Context, socket int) (int, error) {
	answered, idle := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(idle)
		select {
		case <-answered:
		case <-time.After(patience):
			hangUp(f.socket)
		}
	})
	var answer [8]byte
	n, err := unix.Read(f.socket, answer[:])
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Read(f.socket, answer[:])
	}
	close(answered)
	if !stop() {
		<-idle
	}
	pid := int64(binary.NativeEndian.Uint64(answer[:]))
	switch {
	case n != len(answer):
		// It may have made a child, which is still in its process group. So is any other that has
		// had no request yet, whose start then fails too.
		hangUp(socket)
		_ = unix.Kill(-f.pid, unix.SIGKILL)
		status := f.end()
		for err := error(nil); err == nil; {
			_, err = reap(-f.pid)
		}
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		return 0, withStatus(ErrHelperGone, status)
	case pid < 0:
		return 0, fmt.Errorf("%w: %w", ErrStart, unix.Errno(-pid))
	}
	return int(pid), nil
}

// end ends the forker and waits for it. Its helpers carry on.
func (f *forker) end() (status unix.WaitStatus) {
	if f.ended {
		return 0
	}
	f.ended = true
	// A caller that has given up its rights may not kill it, but it exits when the socket closes.
	_ = unix.PidfdSendSignal(f.pidfd, unix.SIGKILL, nil, 0)
	hangUp(f.socket)
	_ = unix.Close(f.socket)
	status, _ = reap(f.pid)
	_ = unix.Close(f.pidfd)
	return status
}

// hangUp ends a connection. close would not be enough: a child that another goroutine has forked
// holds a copy of the descriptor until it calls execve. shutdown acts on all copies.
func hangUp(socket int) { _ = unix.Shutdown(socket, unix.SHUT_RDWR) }
