package pager

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A prefetch yields to faults after this many pages.
	prefetchBatch = 256
	// maxPending is above the number of threads that a VMM can have waiting.
	maxPending = 4096
)

// Pager serves one VMM.
type Pager struct {
	// Prefetch lists pages of the memory file, by index, to copy before the guest
	// faults on them.
	Prefetch []uint32
	// Learn makes the pager copy only one page for each fault, and record it for
	// Faulted.
	Learn bool

	mu      sync.Mutex
	faulted []uint32
}

// Faulted lists the pages that a pager with Learn set was asked for, in order. The
// list from one start serves as the Prefetch of the next.
func (p *Pager) Faulted() []uint32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.faulted)
}

// Serve takes the VMM's handshake from conn, and serves its faults from
// memory. It returns nil when ctx ends or the VMM turns out to be gone.
func (p *Pager) Serve(ctx context.Context, conn *net.UnixConn, memory *os.File) error {
	err := p.serve(ctx, conn, memory)
	if ctx.Err() != nil || errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

func (p *Pager) serve(ctx context.Context, conn *net.UnixConn, memory *os.File) error {
	info, err := memory.Stat()
	if err != nil {
		return err
	}
	// Only the kernel reads this mapping, so a file that shrinks gives an
	// error and not a SIGBUS.
	data, err := unix.Mmap(int(memory.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map the snapshot's memory: %w", err)
	}
	defer func() { _ = unix.Munmap(data) }()

	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
	message, file, err := receive(conn)
	if err != nil {
		return err
	}
	defer file.Close()
	size, pageSize := uint64(len(data)), uint64(os.Getpagesize())
	s := &server{
		Pager: p, data: data, pageSize: pageSize, ahead: p.Prefetch,
		removed: newBitmap(size / pageSize), served: newBitmap(size / pageSize),
	}
	if s.regions, err = parseRegions(message, size, pageSize); err != nil {
		return err
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = file.SetDeadline(time.Unix(1, 0)) })()
	errWait := raw.Read(func(fd uintptr) bool {
		s.fd = uffd(fd)
		for busy := true; busy && err == nil; {
			err = ctx.Err()
			if err == nil {
				busy, err = s.step()
			}
		}
		return err != nil
	})
	return errors.Join(err, errWait)
}

// receive reads the handshake: one message with one descriptor.
func receive(conn *net.UnixConn) ([]byte, *os.File, error) {
	message, control := make([]byte, 8<<10), make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := conn.ReadMsgUnix(message, control)
	if err != nil {
		return nil, nil, fmt.Errorf("read the VMM's memory map: %w", err)
	}
	var fds []int
	if parts, err := unix.ParseSocketControlMessage(control[:controlSize]); err == nil && len(parts) == 1 {
		fds, _ = unix.ParseUnixRights(&parts[0])
	}
	if len(fds) == 1 {
		target, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", fds[0]))
		if target == "anon_inode:[userfaultfd]" {
			if err := syscall.SetNonblock(fds[0], true); err == nil {
				return message[:n], os.NewFile(uintptr(fds[0]), "userfaultfd"), nil
			}
		}
	}
	for _, fd := range fds {
		unix.Close(fd)
	}
	return nil, nil, errors.New("the VMM did not send one userfaultfd")
}

type server struct {
	*Pager
	fd       uffd
	data     []byte
	pageSize uint64
	regions  []region
	removed  bitmap   // pages that the VMM has discarded with madvise, and that must now read as zero
	served   bitmap   // pages that have been copied in
	pending  []uint64 // addresses of faults that are still to be served
	ahead    []uint32 // what is left of Prefetch
	events   [64]event
}

// step does a bounded amount of work, and reports whether there may be more.
func (s *server) step() (bool, error) {
	events, err := s.fd.read(s.events[:])
	if err != nil {
		return false, fmt.Errorf("read page faults: %w", err)
	}
	// Events can arrive out of order, so apply all of a batch's removals before
	// serving any of its faults.
	for _, e := range events {
		switch e.kind {
		case eventRemove:
			s.remove(e.arg[0], e.arg[1])
		case eventFault:
			s.pending = append(s.pending, e.arg[1]&^(s.pageSize-1))
		default:
			return false, fmt.Errorf("an unexpected userfaultfd event %#x", e.kind)
		}
	}
	switch {
	case len(s.pending) > maxPending:
		return false, errors.New("the VMM has too many page faults waiting")
	case len(s.pending) > 0:
		for len(s.pending) > 0 && err == nil {
			err = s.fault(s.pending[0])
			if err == nil {
				s.pending = s.pending[1:]
			}
		}
	case len(s.ahead) > 0:
		err = s.prefetch()
	default:
		return len(events) > 0, nil
	}
	if errors.Is(err, unix.EAGAIN) {
		// The kernel refuses to fill pages while a removal is under way. No event
		// marks its end, so try again.
		runtime.Gosched()
		err = nil
	}
	return true, err
}

func (s *server) remove(start, end uint64) {
	for _, r := range s.regions {
		for at := max(start, r.Base); at < min(end, r.Base+r.Size); at += s.pageSize {
			s.removed.set((r.Offset + at - r.Base) / s.pageSize)
		}
	}
}

// fault serves a fault at a page-aligned address, normally with the whole chunk
// around it.
func (s *server) fault(address uint64) error {
	for _, r := range s.regions {
		if address < r.Base || address-r.Base >= r.Size {
			continue
		}
		offset := r.Offset + address - r.Base
		page := offset / s.pageSize
		from, to := offset&^(ChunkSize-1), offset&^(ChunkSize-1)+ChunkSize
		if s.Learn || len(s.ahead) > 0 {
			// Copy only this page. Learning has to see each fault, and a prefetch
			// will bring the neighbours that are needed.
			from, to = offset, offset+s.pageSize
		}
		if s.Learn && !s.served.has(page) {
			s.mu.Lock()
			s.faulted = append(s.faulted, uint32(page))
			s.mu.Unlock()
		}
		// A fault on a page that was served means that it has been removed since,
		// or that the event is older than the copy. Fill it again, and wake the
		// guest explicitly, since a copy that finds the page present does not.
		again := s.served.has(page)
		s.served.clear(page)
		if err := s.fill(r, from, to); err != nil || !again {
			return err
		}
		return s.fd.wake(address, s.pageSize)
	}
	return fmt.Errorf("a page fault at %#x, outside the guest's memory", address)
}

// prefetch copies the next pages, each run of neighbours by one call.
func (s *server) prefetch() error {
	for budget := prefetchBatch; budget > 0 && len(s.ahead) > 0; {
		first, n := uint64(s.ahead[0]), 1
		for n < min(budget, len(s.ahead)) && uint64(s.ahead[n]) == first+uint64(n) {
			n++
		}
		for _, r := range s.regions {
			if err := s.fill(r, first*s.pageSize, (first+uint64(n))*s.pageSize); err != nil {
				return err
			}
		}
		s.ahead, budget = s.ahead[n:], budget-n
	}
	return nil
}

// fill supplies the missing pages of r between two offsets of the file.
func (s *server) fill(r region, from, to uint64) error {
	from, to = max(from, r.Offset), min(to, r.Offset+r.Size)
	for from < to {
		if s.served.has(from / s.pageSize) {
			from += s.pageSize
			continue
		}
		removed, end := s.removed.has(from/s.pageSize), from+s.pageSize
		for end < to && !s.served.has(end/s.pageSize) && s.removed.has(end/s.pageSize) == removed {
			end += s.pageSize
		}
		address := r.Base + from - r.Offset
		var done uint64
		var err error
		if removed {
			done, err = s.fd.zero(address, end-from)
		} else {
			// Map the source pages first. UFFDIO_COPY is slow when it has to fault
			// them in one by one.
			_ = unix.Madvise(s.data[from:end], unix.MADV_POPULATE_READ)
			done, err = s.fd.copy(address, s.data[from:end])
		}
		if done == 0 && errors.Is(err, unix.EEXIST) {
			done = s.pageSize
		} else if done == 0 {
			return fmt.Errorf("supply the guest's page at offset %#x: %w", from, err)
		}
		for end = from + done; from < end; from += s.pageSize {
			s.served.set(from / s.pageSize)
		}
	}
	return nil
}
