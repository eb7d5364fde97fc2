package sockets

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/proc"
)

const sweepEvery = time.Second

// errListensAlready lets listen succeed on a socket that has been released. Servers often
// call it again on a socket that they have inherited, where it would change only the backlog.
var errListensAlready = errors.New("the socket listens already")

// held keeps a copy of each socket that the broker has made for a command, on a host where
// it cannot copy the command's descriptors.
//
// A copy keeps its socket open, so it is released as soon as the socket is connected or
// listens. The broker does not hear of close, so it looks for the other copies' sockets
// among the commands' descriptors from time to time.
type held struct {
	tree proc.Tree

	mu      sync.Mutex
	sockets map[uint64]*heldSocket // by inode
	timer   *time.Timer            // nil unless a sweep is due
	closed  bool
}

type heldSocket struct {
	socket
	// seenAt is the link in /proc at which a command last had the socket. It is empty until
	// the command has received it.
	seenAt string
}

// makeSocket answers socket(2), for a broker that holds sockets and for every UDP socket.
func (r *request) makeSocket() error {
	family, flags, protocol := int(int32(r.Args[0])), int(int32(r.Args[1])), int(int32(r.Args[2]))
	s := socket{family: family, kind: flags &^ (unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC)}
	err := unprivileged(func() (err error) {
		s.fd, err = unix.Socket(family, flags|unix.SOCK_CLOEXEC, protocol)
		return err
	})
	if err != nil {
		return err
	}
	r.opened = append(r.opened, s.fd)
	if r.b.Powers.MakesSockets {
		s.inode, err = r.b.held.add(s)
	} else {
		// Even a send without an address gives a UDP socket a port, and the broker does not see that call.
		err = keepToLoopback(s)
	}
	if err != nil {
		return err
	}
	theirs, err := r.ReplyWithFile(s.fd, flags&unix.SOCK_CLOEXEC != 0)
	if err != nil {
		r.b.held.release(s)
		if !r.Waiting() {
			return errAbandoned
		}
		return err
	}
	r.replied = true
	r.b.held.sawAt(s.inode, r.thread().Path("fd/"+strconv.Itoa(theirs)))
	return nil
}

// heldSocket is request.socket for a broker that holds sockets.
func (r *request) heldSocket() (socket, error) {
	inode, err := socketAt(r.thread().Path("fd/" + strconv.Itoa(int(int32(r.Args[0])))))
	switch {
	case errors.Is(err, fs.ErrPermission):
		return socket{}, r.unreadable()
	case errors.Is(err, fs.ErrNotExist):
		return socket{}, unix.EBADF
	case err != nil:
		return socket{}, err
	}
	s, ok, err := r.b.held.copy(inode)
	switch {
	case ok && err == nil:
		r.opened = append(r.opened, s.fd)
		return s, nil
	case ok:
		return socket{}, err
	case r.Name == "connect":
		return socket{}, unix.EISCONN
	case r.Name == "listen" && r.b.own.hasInode(inode):
		return socket{}, errListensAlready
	}
	return socket{}, unix.EINVAL
}

// socketAt returns the inode of the socket behind a link in /proc/PID/fd.
func socketAt(link string) (uint64, error) {
	target, err := os.Readlink(link)
	if err != nil {
		return 0, err
	}
	number, ok := strings.CutPrefix(target, "socket:[")
	if !ok {
		return 0, unix.ENOTSOCK
	}
	return strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 64)
}

func duplicate(s socket) (_ socket, err error) {
	s.fd, err = unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0)
	return s, err
}

// add keeps a copy of s, and returns its inode.
func (h *held) add(s socket) (uint64, error) {
	var status unix.Stat_t
	if err := unix.Fstat(s.fd, &status); err != nil {
		return 0, err
	}
	s.inode = status.Ino
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.sockets) == maxHeld {
		h.sweepLocked()
	}
	if h.closed || len(h.sockets) == maxHeld {
		return 0, unix.ENOBUFS
	}
	s, err := duplicate(s)
	if err != nil {
		return 0, err
	}
	if h.sockets == nil {
		h.sockets = map[uint64]*heldSocket{}
	}
	h.sockets[s.inode] = &heldSocket{socket: s}
	if h.timer == nil {
		h.timer = time.AfterFunc(sweepEvery, h.sweepOnTime)
	}
	return s.inode, nil
}

func (h *held) sawAt(inode uint64, link string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.sockets[inode]; s != nil {
		s.seenAt = link
	}
}

// copy returns a new descriptor for a socket, if it is held.
func (h *held) copy(inode uint64) (_ socket, ok bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	kept := h.sockets[inode]
	if kept == nil {
		return socket{}, false, nil
	}
	s, err := duplicate(kept.socket)
	return s, true, err
}

// release closes the copy of s, if there is one.
func (h *held) release(s socket) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.drop(s.inode)
}

func (h *held) drop(inode uint64) {
	if kept := h.sockets[inode]; kept != nil {
		_ = unix.Close(kept.fd)
		delete(h.sockets, inode)
	}
}

func (h *held) sweepOnTime() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sweepLocked()
	if len(h.sockets) == 0 {
		h.timer = nil
		return
	}
	h.timer.Reset(sweepEvery)
}

// sweep releases the sockets that no command has any more, and reports whether there were any.
func (h *held) sweep() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sweepLocked()
}

func (h *held) sweepLocked() bool {
	lost := maps.Clone(h.sockets)
	maps.DeleteFunc(lost, func(inode uint64, s *heldSocket) bool {
		now, _ := socketAt(s.seenAt)
		return s.seenAt == "" || now == inode
	})
	// One search can miss a socket that is moving to another descriptor or process.
	for range 2 {
		if len(lost) > 0 && h.search(lost) != nil {
			return false
		}
	}
	for inode := range lost {
		h.drop(inode)
	}
	return len(lost) > 0
}

// search removes from lost each socket that one of the commands' processes has.
func (h *held) search(lost map[uint64]*heldSocket) error {
	processes, err := h.tree.Processes(nil)
	for _, p := range processes {
		names, _ := p.Names("fd") // a process that has ended has none
		for _, name := range names {
			link := p.Path("fd/" + name)
			if inode, _ := socketAt(link); lost[inode] != nil {
				lost[inode].seenAt = link
				delete(lost, inode)
			}
		}
	}
	return err
}

func (h *held) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for inode := range h.sockets {
		h.drop(inode)
	}
	if h.timer != nil {
		h.timer.Stop()
	}
}
