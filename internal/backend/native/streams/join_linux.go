package streams

import (
	"errors"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
)

// joinable lists the commands that a later one can join. Its lock also guards every Source and
// Sink, and nothing blocks under it.
var joinable struct {
	sync.Mutex
	sources map[backend.PipeID]*Source
	sinks   map[backend.PipeID]*Sink
}

// enlist adds an entry unless the pipe has one.
func enlist[T Source | Sink](list *map[backend.PipeID]*T, id backend.PipeID, entry *T) {
	if *list == nil {
		*list = map[backend.PipeID]*T{}
	}
	if (*list)[id] == nil {
		(*list)[id] = entry
	}
}

func delist[T Source | Sink](list map[backend.PipeID]*T, id backend.PipeID, entry *T) {
	if list[id] == entry {
		delete(list, id)
	}
}

// Source is the output of a command that writes to a pipe of the caller's. It is in one of three
// states: undecided, joined to a Sink, or relaying.
type Source struct {
	end   *backend.PipeEnd
	route Route

	ours  *os.File // while undecided: the reading end of the command's pipe
	shown int      // while undecided: the bytes of that pipe that are in the caller's too

	sink *Sink // while joined
	// held is the reading end while joined. As an os.File, it would wake the runtime's poller at
	// each write.
	held int

	output *Output // once relaying
}

// NewSource returns a Source, and the file to give its command. shared is as for Pipe.
func NewSource(end *backend.PipeEnd, route Route, shared bool) (s *Source, theirs *os.File, err error) {
	joinable.Lock()
	defer joinable.Unlock()
	s = &Source{end: end, route: route}
	// Bytes that are still on their way to the sink's command must not be overtaken.
	if k := joinable.sinks[end.ID]; k != nil && k.source == nil && unread(end.Own()) == 0 && k.input.idle() {
		if held, theirs, err := reopenBoth(k.ours, false, shared); err == nil {
			s.join(k, held)
			return s, theirs, nil
		}
	}
	if s.ours, theirs, err = Pipe(false, shared); err != nil {
		return nil, nil, err
	}
	enlist(&joinable.sources, end.ID, s)
	go s.awaitReader(s.ours)
	return s, theirs, nil
}

func (s *Source) join(k *Sink, held int) {
	delist(joinable.sources, s.end.ID, s)
	_ = s.ours.Close() // a nil one only returns an error
	s.ours, s.shown, s.sink, s.held, k.source = nil, 0, k, held, s
	s.end.Release()
}

// awaitReader finds out who reads the caller's pipe. Relayed bytes could not be put back in front
// of later ones, so the command's first output is copied there but also stays in its own pipe.
// If someone takes the copy, the Source starts to relay. If a Sink comes first, it drops the copy.
func (s *Source) awaitReader(ours *os.File) {
	const (
		longestPause = 20 * time.Millisecond
		// A command with this much unread output may be blocked, and waits only so long for a Sink.
		backlog, patience = 32 << 10, 200 * time.Millisecond
	)
	raw, _ := ours.SyscallConn() // fails only for a nil file
	// This ends with an error if the state changes to joined.
	_ = raw.Read(func(fd uintptr) bool { return pollNow(fd) != 0 })
	began := time.Now()
	undecided := func() bool {
		joinable.Lock()
		defer joinable.Unlock()
		if s.ours == nil {
			return false
		}
		if s.shown == 0 && unread(s.end.Own()) == 0 {
			s.shown = tee(ours, s.end.Own())
		}
		var events int16
		_ = raw.Control(func(fd uintptr) { events = pollNow(fd) })
		if s.shown == 0 || unread(s.end.Own()) != s.shown || events&unix.POLLHUP != 0 || hasNoReader(s.end.Own()) ||
			unread(ours) >= backlog && time.Since(began) > patience {
			s.relay(ours)
		}
		return s.ours != nil
	}
	for pause := 100 * time.Microsecond; undecided(); pause = min(2*pause, longestPause) {
		time.Sleep(pause)
	}
}

// relay starts to copy from the reading end of the command's pipe.
func (s *Source) relay(from *os.File) {
	delist(joinable.sources, s.end.ID, s)
	s.route.Tail.add(take(from, s.shown))
	s.ours, s.shown, s.output = nil, 0, Copy(from, s.route)
}

// Finish is as for an Output.
func (s *Source) Finish() error {
	joinable.Lock()
	if s.sink != nil {
		_ = unix.Close(s.held)
		s.sink.source, s.sink = nil, nil
	} else if s.ours != nil {
		_ = s.ours.SetReadDeadline(time.Unix(1, 0)) // for awaitReader, which holds up other reads
		s.relay(s.ours)
	}
	output := s.output
	joinable.Unlock()
	if output == nil {
		return nil
	}
	return output.Finish()
}

// Sink is the input of a command that reads a pipe of the caller's.
type Sink struct {
	end    *backend.PipeEnd
	ours   *os.File // the writing end of the command's pipe
	input  *Input   // nil until Start
	source *Source  // nil unless joined
}

// NewSink returns a Sink, and the file to give its command. shared is as for Pipe.
func NewSink(end *backend.PipeEnd, shared bool) (k *Sink, theirs *os.File, err error) {
	joinable.Lock()
	defer joinable.Unlock()
	k = &Sink{end: end}
	if s := joinable.sources[end.ID]; s != nil && unread(end.Own()) == s.shown {
		theirs = k.join(s, shared)
	}
	if theirs == nil {
		if k.ours, theirs, err = Pipe(true, shared); err != nil {
			return nil, nil, err
		}
	}
	enlist(&joinable.sinks, end.ID, k)
	return k, theirs, nil
}

// join returns nil if it fails, which leaves both commands to relay.
func (k *Sink) join(s *Source, shared bool) (theirs *os.File) {
	// The caller's own file may block, if another reader is quicker.
	fd, err := reopen(k.end.Own(), unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil
	}
	callers := os.NewFile(uintptr(fd), "pipe")
	defer callers.Close()
	held, err := reopen(s.ours, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil
	}
	ours, theirs, err := reopenBoth(s.ours, true, shared)
	if err != nil {
		_ = unix.Close(held)
		return nil
	}
	k.ours = os.NewFile(uintptr(ours), "pipe")
	take(callers, s.shown)
	s.join(k, held)
	return theirs
}

// Start starts to read the caller's pipe, once the command is running.
func (k *Sink) Start() {
	joinable.Lock()
	defer joinable.Unlock()
	k.input = Feed(k.ours, k.end, false)
}

// Finish is as for an Input. It also ends a Sink whose command did not start.
func (k *Sink) Finish() (err error) {
	joinable.Lock()
	defer joinable.Unlock()
	delist(joinable.sinks, k.end.ID, k)
	if k.input != nil {
		err = k.input.Finish()
	}
	_ = k.ours.Close()
	if s := k.source; s != nil {
		// What the other command writes from now on is for the next reader of the caller's pipe.
		if fd, err := reopen(k.end.Own(), unix.O_WRONLY|unix.O_NONBLOCK); err == nil {
			s.end.Retake(os.NewFile(uintptr(fd), "pipe"))
		}
		k.source, s.sink = nil, nil
		s.relay(os.NewFile(uintptr(s.held), "pipe"))
	}
	return err
}

// reopenBoth is Pipe for a pipe that exists. Neither end shares its flags with any other.
func reopenBoth(pipe *os.File, commandReads, shared bool) (ours int, theirs *os.File, err error) {
	ourMode, theirMode := unix.O_RDONLY, unix.O_WRONLY
	if commandReads {
		ourMode, theirMode = theirMode, ourMode
	}
	fd, err := reopen(pipe, theirMode)
	if err != nil {
		return 0, nil, err
	}
	if shared {
		err = unix.Fchmod(fd, 0o666)
	}
	if err == nil {
		ours, err = reopen(pipe, ourMode|unix.O_NONBLOCK)
	}
	if err != nil {
		_ = unix.Close(fd)
		return 0, nil, err
	}
	return ours, os.NewFile(uintptr(fd), "pipe"), nil
}

// control calls do with f's descriptor, unless f is closed. Unlike Fd, it leaves f's flags alone.
func control(f *os.File, do func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { do(int(fd)) })
	}
}

func reopen(f *os.File, flags int) (opened int, err error) {
	err = os.ErrClosed
	control(f, func(fd int) { opened, err = unix.Open("/proc/self/fd/"+strconv.Itoa(fd), flags|unix.O_CLOEXEC, 0) })
	return opened, err
}

// unread returns the number of bytes in a pipe, or -1.
func unread(pipe *os.File) int {
	n := -1
	control(pipe, func(fd int) {
		if count, err := unix.IoctlGetUint32(fd, unix.TIOCINQ); err == nil {
			n = int(count)
		}
	})
	return n
}

// pollNow returns the events of a descriptor that is polled for input.
func pollNow(fd uintptr) int16 {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents
		}
	}
}

func hasNoReader(pipe *os.File) (none bool) {
	control(pipe, func(fd int) { none = pollNow(uintptr(fd))&unix.POLLERR != 0 })
	return none
}

// tee copies what one pipe holds to another without taking it out, and returns how much that was.
func tee(from, to *os.File) (n int) {
	control(from, func(in int) {
		control(to, func(out int) {
			if copied, err := unix.Tee(in, out, bufferSize, unix.SPLICE_F_NONBLOCK); err == nil {
				n = int(copied)
			}
		})
	})
	return n
}

// take reads up to n bytes from a pipe whose file does not block.
func take(pipe *os.File, n int) (taken []byte) {
	if n == 0 {
		return nil
	}
	control(pipe, func(fd int) {
		buf := make([]byte, n)
		if got, err := unix.Read(fd, buf); err == nil {
			taken = buf[:got]
		}
	})
	return taken
}
