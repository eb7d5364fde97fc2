package seccomp

import "syscall"

const (
	// smallAllocation is the most that fallocate may reserve without asking the
	// supervisor. A loop of such calls fills a disk about as fast as a loop of
	// writes.
	smallAllocation = 64 << 10
	// FALLOC_FL_PUNCH_HOLE, _COLLAPSE_RANGE and _INSERT_RANGE take no space.
	allocatesNothing = 0x02 | 0x08 | 0x20

	// FS_IOC_RESVSP, _RESVSP64 and _ZERO_RANGE are older ways to call fallocate.
	ioctlReserve, ioctlReserve64, ioctlZeroRange = 0x40305828, 0x4030582a, 0x40305839
)

// Reserver decides whether the thread pid may make a call of fallocate. It returns 0
// to let the call run, or the errno with which the call fails.
type Reserver func(pid, fd int, offset, length int64) syscall.Errno

// guardAllocation sends large calls of fallocate to Sink.Reserve. One such call can
// fill a disk at once, before a disk limit that measures usage could notice.
func (p *policy) guardAllocation(o Options) {
	if !o.Reserve || !o.Notify {
		return
	}
	large := cond{arg: 3, op: opGT, values: []uint64{smallAllocation}}
	p.guard("fallocate", when(verdict{action: actEOPNOTSUPP, reason: byAllocation}, masked(1, allocatesNothing, 0), large))
	p.guard("ioctl", when(verdict{action: actEOPNOTSUPP, visibility: silent}, is(1, ioctlReserve, ioctlReserve64, ioctlZeroRange)))
}

// reserve returns the verdict on a call that guardAllocation sent to the supervisor.
// The profile still applies, and is consulted first.
func (p *policy) reserve(ask Reserver, pid, nr uint32, args *[6]uint64) verdict {
	if v := p.decideWithout(byAllocation, nr, args); v.action != actAllow && v.action != actLog {
		return v
	}
	errno := ask(int(pid), int(int32(args[0])), int64(args[2]), int64(args[3]))
	if errno != 0 {
		return verdict{action: actErrno | action(errno), visibility: silent}
	}
	return allowed()
}
