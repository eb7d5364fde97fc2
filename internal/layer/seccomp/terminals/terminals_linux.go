package terminals

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/seccomp"
)

// Max is how many terminals one sandbox may hold. The host has only a few thousand for everyone.
const Max = 256

// passedFlags are those of a command's flags that mean something for a terminal.
const passedFlags = unix.O_ACCMODE | unix.O_NONBLOCK | unix.O_APPEND

// Set is the terminals of one sandbox. The zero value is empty, and safe for concurrent use.
type Set struct {
	mu     sync.Mutex
	closed bool
	// handles has an O_PATH descriptor for each terminal, by its number. The kernel gives a number
	// out again once the master is closed, but a handle never leads to that later terminal.
	handles map[uint32]int
}

// Adopt adds the terminal of a master, which must stay open during the call.
func (s *Set) Adopt(master int) error {
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for n, handle := range s.handles {
		if _, live := identify(handle); !live || n == number {
			unix.Close(handle)
			delete(s.handles, n)
		}
	}
	if s.closed || len(s.handles) >= Max {
		return unix.ENOSPC // as when the kernel has no terminal left
	}
	// This takes no path, so it finds the master's own peer wherever /dev/ptmx has led.
	handle, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_PATH|unix.O_CLOEXEC)
	if errno != 0 {
		return errno
	}
	if s.handles == nil {
		s.handles = map[uint32]int{}
	}
	s.handles[number] = int(handle)
	return nil
}

// Close forgets every terminal.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, handle := range s.handles {
		unix.Close(handle)
	}
	s.handles, s.closed = nil, true
}

// Open is a seccomp.Sink's Open, for a filter with seccomp.OpensTerminals.
func (s *Set) Open(c seccomp.Call) (seccomp.Opened, bool) {
	if c.Name == "ioctl" { // TIOCGPTPEER
		number, ok := numberOf(c.PID, int32(c.Args[0]))
		if !ok {
			return seccomp.Opened{}, false
		}
		return s.reopen(int(int32(c.Args[2])), func(n uint32, _ int) bool { return n == number })
	}
	name, flags, err := c.Opened()
	if err != nil || flags&(unix.O_PATH|unix.O_DIRECTORY) != 0 {
		return seccomp.Opened{}, false
	}
	name = path.Clean(name)
	if IsMultiplexer(name) {
		return s.create(flags), true
	}
	if s.empty() {
		return seccomp.Opened{}, false
	}
	stat := unix.Stat
	if flags&unix.O_NOFOLLOW != 0 {
		stat = unix.Lstat
	}
	var st unix.Stat_t
	if stat(asSeenBy(c.PID, name), &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFCHR {
		return seccomp.Opened{}, false
	}
	return s.reopen(flags, func(_ uint32, handle int) bool {
		own, live := identify(handle)
		return live && own.Dev == st.Dev && own.Ino == st.Ino
	})
}

// IsMultiplexer reports whether opening a clean path makes a new terminal.
func IsMultiplexer(name string) bool { return name == "/dev/ptmx" || name == "/dev/pts/ptmx" }

func (s *Set) empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.handles) == 0
}

// create makes a terminal, and returns its master.
func (s *Set) create(flags int) seccomp.Opened {
	opened := open("/dev/ptmx", flags)
	if opened.Errno != 0 {
		return opened
	}
	if err := s.Adopt(opened.FD); err != nil {
		unix.Close(opened.FD)
		return failure(err)
	}
	return opened
}

// reopen opens the terminal that matches, if there is one.
func (s *Set) reopen(flags int, matches func(number uint32, handle int) bool) (seccomp.Opened, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for number, handle := range s.handles {
		if matches(number, handle) {
			return open("/proc/self/fd/"+strconv.Itoa(handle), flags), true
		}
	}
	return seccomp.Opened{}, false
}

// open never makes the terminal the caller's controlling one.
func open(name string, flags int) seccomp.Opened {
	for {
		fd, err := unix.Open(name, flags&passedFlags|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err == nil {
			return seccomp.Opened{FD: fd, CloseOnExec: flags&unix.O_CLOEXEC != 0}
		}
		if !errors.Is(err, unix.EINTR) {
			return failure(err)
		}
	}
}

func failure(err error) seccomp.Opened {
	errno := unix.EIO
	errors.As(err, &errno)
	return seccomp.Opened{Errno: errno}
}

// identify describes a handle's terminal. Closing its master has removed one that is not live.
func identify(handle int) (st unix.Stat_t, live bool) {
	return st, unix.Fstat(handle, &st) == nil && st.Nlink > 0
}

// numberOf returns the number of the terminal whose master a thread has open as fd.
func numberOf(tid int, fd int32) (uint32, bool) {
	info, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", tid, fd))
	_, rest, _ := bytes.Cut(info, []byte("\ntty-index:\t"))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	number, err := strconv.ParseUint(string(value), 10, 32)
	return uint32(number), err == nil
}

// asSeenBy rewrites the names of a thread's own descriptors, which would lead to this process's.
func asSeenBy(tid int, name string) string {
	own := fmt.Sprintf("/proc/%d/fd/", tid)
	for fd, stream := range []string{"/dev/stdin", "/dev/stdout", "/dev/stderr"} {
		if name == stream {
			return own + strconv.Itoa(fd)
		}
	}
	for _, dir := range []string{"/dev/fd/", "/proc/self/fd/", "/proc/thread-self/fd/"} {
		if fd, ok := strings.CutPrefix(name, dir); ok {
			return own + fd
		}
	}
	return name
}
