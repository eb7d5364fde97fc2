package native

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
)

// mark identifies all of one command's processes, so that a signal can reach them
// and no other command's. It is a range of values of RLIMIT_LOCKS, a limit that
// Linux no longer enforces, and that a process passes on to its children and can
// never raise. See wire.SignalBody.
type mark struct{ min, max uint64 }

var inheritedMark = sync.OnceValue(func() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_LOCKS, &limit)
	return limit.Max
})

// markOf returns the mark of a session's nth command, counted from 1. Marks lie below
// the caller's own limit. Each range is wide enough to hold the marks of a sandbox
// that is nested in the command.
func markOf(n uint64) mark {
	top, width := markRange()
	if n*width >= top {
		return mark{0, 1}
	}
	return mark{top - n*width - width + 1, top - n*width}
}

// commandOf returns the n whose markOf holds limit, or 0.
func commandOf(limit uint64) uint64 {
	top, width := markRange()
	return (top - min(limit, top)) / width
}

func markRange() (top, width uint64) {
	if top = inheritedMark(); top > 1<<62 {
		return 1 << 62, 1 << 28
	}
	return top, 1
}

func (m mark) holds(limit uint64) bool { return m.min <= limit && limit <= m.max }

// set adds the step that marks a command.
func (m mark) set(p *plan.Plan) { p.SetLimit("mark the command", unix.RLIMIT_LOCKS, m.max) }
