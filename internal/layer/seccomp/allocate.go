package seccomp

import "syscall"

const (
	// smallAllocation is the most that fallocate may take unasked. A loop of such
	// calls fills a disk about as fast as one of writes.
	smallAllocation = 64 << 10
	// FALLOC_FL_PUNCH_HOLE, _COLLAPSE_RANGE and _INSERT_RANGE take no space.
	allocatesNothing = 0x02 | 0x08 | 0x20

	// FS_IOC_RESVSP, _RESVSP64 and _ZERO_RANGE are older ways to call fallocate.
	ioctlReserve, ioctlReserve64, ioctlZeroRange = 0x40305828, 0x4030582a, 0x40305839
)

// Reserver decides on a call of fallocate by the thread pid. It returns 0 to let
// the call run, or its error.
type Reserver func(pid, fd int, offset, length int64) syscall.Errno

// guardAllocation sends large preallocations to Sink.Reserve.
func (p *policy) guardAllocation(o Options) {
	if !o.Reserve || !o.Notify {
		return
	}
	large := cond{arg: 3, op: opGT, values: []uint64{smallAllocation}}
	p.guard("fallocate", when(verdict{action: actEOPNOTSUPP, reason: byAllocation}, masked(1, allocatesNothing, 0), large))
	p.guard("ioctl", when(verdict{action: actEOPNOTSUPP, volume: silent}, is(1, ioctlReserve, ioctlReserve64, ioctlZeroRange)))
}

// reserve returns the verdict on a call that guardAllocation held back.
func (p *policy) reserve(ask Reserver, pid, nr uint32, args *[6]uint64) verdict {
	profile := p.calls[nr]
	profile.front = nil
	if v := profile.decide(args); v.action != actAllow && v.action != actLog {
		return v
	}
	errno := ask(int(pid), int(int32(args[0])), int64(args[2]), int64(args[3]))
	if errno != 0 {
		return verdict{action: actErrno | action(errno), volume: silent}
	}
	return allowed()
}
