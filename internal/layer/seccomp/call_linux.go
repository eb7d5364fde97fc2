package seccomp

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// NoDir is the index to give Call.Path for a call that takes no directory descriptor.
const NoDir = -1

// ErrNoPath is for a call that names no path, or one that would fail anywhere.
var ErrNoPath = errors.New("no path")

// Path reads the path in the argument with the index name. If it is relative, Path puts
// the descriptor's directory in the argument dir, or the working directory, before it.
// The result is not cleaned, and the command can change it at any time.
func (c Call) Path(dir, name int) (string, error) {
	var buf [unix.PathMax]byte
	n, err := c.Read(c.Args[name], buf[:])
	if err != nil {
		return "", err
	}
	end := bytes.IndexByte(buf[:n], 0)
	if end <= 0 {
		return "", ErrNoPath
	}
	if buf[0] == '/' {
		return string(buf[:end]), nil
	}
	fd := unix.AT_FDCWD
	if dir != NoDir {
		fd = int(int32(c.Args[dir]))
	}
	start, err := c.pathOf(fd)
	if err != nil {
		return "", err
	}
	if !path.IsAbs(start) { // a pipe or a socket
		return "", ErrNoPath
	}
	return start + "/" + string(buf[:end]), nil
}

// LockFile returns the path of the lock file that the call creates, if it does as git does.
func (c Call) LockFile() (string, bool) {
	at, opens := lockCalls[c.Name]
	if !opens || c.Args[at+1]&lockFlagsMask != lockFlags {
		return "", false
	}
	name, err := c.Path(at-1, at) // -1 is NoDir
	return name, err == nil && path.Ext(name) == ".lock"
}

// pathOf returns the path of one of the calling thread's descriptors, or of AT_FDCWD.
func (c Call) pathOf(fd int) (string, error) {
	if fd == unix.AT_FDCWD {
		return os.Readlink(fmt.Sprintf("/proc/%d/cwd", c.PID))
	}
	name, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", c.PID, fd))
	if !errors.Is(err, fs.ErrPermission) {
		return name, err
	}
	// That directory is closed to an ordinary caller if the process has another user of
	// an image, but its descriptors can still be copied.
	own, errCopy := c.copyOf(fd)
	if errCopy != nil {
		return "", err
	}
	defer unix.Close(own)
	return os.Readlink(fmt.Sprintf("/proc/self/fd/%d", own))
}

func (c Call) copyOf(fd int) (int, error) {
	process, _ := processAndParent(c.PID)
	pidfd, err := unix.PidfdOpen(process, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(pidfd)
	return unix.PidfdGetfd(pidfd, fd, 0)
}

// Descriptor opens the file behind one of the calling thread's descriptors, or behind AT_FDCWD.
// The result is good only for what O_PATH allows.
func (c Call) Descriptor(fd int) (int, error) {
	name := fmt.Sprintf("/proc/%d/fd/%d", c.PID, fd)
	if fd == unix.AT_FDCWD {
		name = fmt.Sprintf("/proc/%d/cwd", c.PID)
	}
	own, err := unix.Open(name, unix.O_PATH|unix.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, unix.ENOENT):
		return -1, unix.EBADF
	case errors.Is(err, unix.EACCES) && fd >= 0: // as in pathOf
		return c.copyOf(fd)
	}
	return own, err
}

// Read reads the calling process's memory, up to the first unmapped page.
func (c Call) Read(address uint64, buf []byte) (int, error) {
	const tag = 0xff << 56 // arm64 ignores a pointer's top byte, and programs keep tags there
	address &^= tag
	local := []unix.Iovec{{Base: &buf[0]}}
	local[0].SetLen(len(buf))
	n, err := unix.ProcessVMReadv(c.PID, local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buf)}}, 0)
	if err == nil {
		return n, nil
	}
	// The kernel may lack that call, or the caller's own seccomp profile may refuse it.
	fd, err := unix.Open(fmt.Sprintf("/proc/%d/mem", c.PID), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	return unix.Pread(fd, buf, int64(address))
}
