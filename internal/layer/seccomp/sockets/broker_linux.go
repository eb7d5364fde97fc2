package sockets

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/proc"
)

// These limits keep one sandbox from using up the caller's descriptors.
const (
	maxWaiting = 1024 // calls that wait, and connections that are not yet made
	maxHeld    = 1024 // see held
)

// Sandbox is what a broker needs to know of its sandbox.
type Sandbox struct {
	Spec    *spec.Spec
	InForce spec.InForce
	Helper  *client.Helper
	// Become adds the steps that give a child of the helper a command's rights.
	Become func(*plan.Plan)
	// Gateway lists the host's TCP addresses that the egress policy opens.
	Gateway []netip.AddrPort
	// Granted lists the paths of the host's Unix sockets that the policy opens.
	Granted []string
}

// Broker makes the socket calls of one sandbox's commands. A nil Broker can be closed.
type Broker struct {
	Sandbox
	Powers spec.BrokerPowers

	ctx     context.Context
	cancel  func()
	since   unix.Timespec // as the kernel stamps files
	waiting chan struct{}
	own     own
	held    held
	// Two threads may connect one socket. Without this lock, the end of one's handshake
	// could remove the TTL check (see ownTTL) that the other has just set.
	connecting sync.Mutex

	mu     sync.Mutex
	missed map[int]result // by thread
}

// result is the outcome of a call.
type result struct {
	name  string
	args  [6]uint64
	value int
	errno unix.Errno
}

// New returns the broker of a sandbox. It opens nothing until a command needs it.
func New(s Sandbox) *Broker {
	b := &Broker{Sandbox: s, Powers: s.InForce.Broker, waiting: make(chan struct{}, maxWaiting)}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.held.tree = proc.Tree{PID: s.Helper.PID(), Warden: true, Gone: s.Helper.Gone()}
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &b.since)
	return b
}

// Close gives up the calls that wait, and closes the broker's descriptors.
func (b *Broker) Close() {
	if b == nil {
		return
	}
	b.cancel()
	b.held.close()
	b.own.diag.close()
	// The wait is bounded, because a command can clear O_NONBLOCK between the broker's setting
	// it and making its call. That call then waits in the kernel.
	for start := time.Now(); len(b.waiting) > 0 && time.Since(start) < time.Second; {
		time.Sleep(time.Millisecond)
	}
}

// Answer makes a call for a command and replies to it, possibly after returning.
func (b *Broker) Answer(c seccomp.Call, denials *spec.Denials) {
	if b.replay(c) {
		return
	}
	r := &request{Call: c, b: b, denials: denials}
	r.dir = r.thread().Path("cwd")
	err := r.perform()
	if r.rest == nil {
		r.finish(err)
		return
	}
	if !b.inBackground(func() { r.finish(r.rest()) }) {
		r.finish(unix.ENOBUFS)
	}
}

// inBackground starts f, unless too many others are running.
func (b *Broker) inBackground(f func()) bool {
	select {
	case b.waiting <- struct{}{}:
		go func() {
			defer func() { <-b.waiting }()
			f()
		}()
		return true
	default:
		return false
	}
}

func (r *request) perform() error {
	if r.Name == "socket" {
		return r.makeSocket()
	}
	s, err := r.socket()
	if errors.Is(err, errListensAlready) {
		return nil
	}
	if err != nil {
		return err
	}
	switch r.Name {
	case "listen":
		return r.listen(s)
	case "sendto":
		return r.sendto(s)
	case "sendmsg":
		return r.sendmsg(s)
	case "sendmmsg":
		return r.sendmmsg(s)
	}
	address, err := r.address(r.Args[1], r.Args[2])
	if err != nil {
		return err
	}
	if r.Name == "connect" {
		return r.connect(s, address)
	}
	err = r.bind(s, address)
	// The broker's own copy may be all that is left of the socket that has the address.
	if errors.Is(err, unix.EADDRINUSE) && r.b.held.sweep() {
		err = r.bind(s, address)
	}
	return err
}

func (r *request) bind(s socket, address []byte) error {
	switch {
	case s.family == unix.AF_UNIX:
		return r.bindUnix(s, address)
	case s.isInet():
		return r.bindInet(s, address)
	}
	return s.bind(address) // routing netlink, the only other kind that the filter admits
}

func (r *request) listen(s socket) error {
	if s.isTCP() && !r.b.Spec.HostNetwork {
		if err := prepareListener(s); err != nil {
			return err
		}
	}
	if err := r.b.own.add(s); err != nil {
		return err
	}
	if err := unix.Listen(s.fd, int(int32(r.Args[1]))); err != nil {
		return err
	}
	r.b.held.release(s)
	return nil
}

func (r *request) connect(s socket, address []byte) error {
	switch {
	case familyOf(address) == unix.AF_UNSPEC && s.isInet() && !s.isTCP():
		return r.disconnectUDP(s, address)
	case familyOf(address) == unix.AF_UNSPEC: // this only disconnects
	case s.family == unix.AF_UNIX:
		return r.connectUnix(s, address)
	case s.isTCP():
		return r.connectTCP(s, address)
	case s.isInet():
		if err := r.checkUDP(s, address); err != nil {
			return err
		}
	}
	return s.connect(address)
}

// finish replies to the call. The broker's copy of the socket is closed first, so that the
// command's own close is the last one.
func (r *request) finish(err error) {
	r.closeFrom(0)
	if r.replied {
		return
	}
	errno, ok := errors.AsType[unix.Errno](err)
	if err != nil && !ok {
		errno = unix.ECONNABORTED
	}
	if r.Reply(r.value, errno) || errors.Is(err, errAbandoned) {
		return
	}
	// Before Linux 5.19, a signal can interrupt a call that the broker has already made.
	// The kernel then repeats the call, which must not be made twice.
	const maxMissed = 256
	b := r.b
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.missed == nil || len(b.missed) == maxMissed {
		b.missed = map[int]result{}
	}
	if errno != errRestart {
		b.missed[r.PID] = result{r.Name, r.Args, r.value, errno}
	}
}

// replay answers a call that repeats one whose result its thread has missed.
func (b *Broker) replay(c seccomp.Call) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	last, ok := b.missed[c.PID]
	repeats := ok && last.name == c.Name && last.args == c.Args
	if !repeats || c.Reply(last.value, last.errno) {
		delete(b.missed, c.PID)
	}
	return repeats
}

// Dial connects to a stream socket as a command in the directory dir would. The address is
// the bytes of a struct sockaddr.
func (b *Broker) Dial(ctx context.Context, address []byte, dir string) (net.Conn, error) {
	s := socket{family: familyOf(address), kind: unix.SOCK_STREAM}
	var err error
	if s.fd, err = unix.Socket(s.family, s.kind|unix.SOCK_CLOEXEC, 0); err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(s.fd), "socket")
	defer file.Close()
	r := &request{Call: seccomp.Call{Waiting: func() bool { return ctx.Err() == nil }}, b: b, denials: new(spec.Denials), dir: dir}
	defer r.closeFrom(0)
	if err = r.connect(s, address); r.rest != nil {
		err = r.rest()
	}
	switch {
	case errors.Is(err, errAbandoned) && ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, errAbandoned):
		return nil, spec.ErrClosed
	case err != nil:
		return nil, err
	}
	return net.FileConn(file)
}
