package native

import (
	"context"
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
)

// forReading does not block on a FIFO, or take a terminal.
const forReading = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY

// opening is one file of a batch.
type opening struct {
	name  string
	flags uint64
}

// openBatch has one child of the helper open files beneath a directory, with a command's rights
// and through no symlink. dir adds the steps that reach the directory, and may use plan.B. The
// result has each file's descriptor, or its negated errno.
func (s *session) openBatch(ctx context.Context, op string, dir func(*plan.Plan) plan.Arg, batch []opening) ([]int, error) {
	return s.sendBatch(ctx, op, dir, batch)()
}

// sendBatch is openBatch for a caller that has other work to do meanwhile. wait has to be called.
func (s *session) sendBatch(ctx context.Context, op string, dir func(*plan.Plan) plan.Arg, batch []opening) (wait func() ([]int, error)) {
	if len(batch) == 0 {
		return func() ([]int, error) { return nil, nil }
	}
	replied, errSend := s.sendAsCommand(ctx, op, "/", func(p *plan.Plan) {
		top, results, errnos := dir(p), p.Output(4*len(batch)), everyErrno()
		p.Grow(3 * len(batch))
		for i, o := range batch {
			how := unix.OpenHow{Flags: o.flags, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
			p.Open("open", plan.A, top, o.name, how).Tolerate(errnos[:]...)
			p.Store(results.Plus(uintptr(4*i)), plan.A.Arg())
			p.Return(plan.A)
		}
	})
	return func() ([]int, error) {
		if errSend != nil {
			return nil, errSend
		}
		reply, err := replied()
		if err != nil {
			return nil, err
		}
		fds := make([]int, len(batch))
		for i := range fds {
			if fds[i] = int(int32(binary.NativeEndian.Uint32(reply.Output[4*i:]))); fds[i] >= 0 {
				fds[i], reply.FDs = reply.FDs[0], reply.FDs[1:]
			}
		}
		return fds, nil
	}
}

// closeBatch closes the descriptors among the results of openBatch.
func closeBatch(fds []int) {
	for _, fd := range fds {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}
