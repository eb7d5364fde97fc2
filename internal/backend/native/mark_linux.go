package native

import (
	"math/rand/v2"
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

// marks numbers the commands of one session, from 1.
type marks struct{ skipped uint64 }

// newMarks starts at a random place. The helper tells a process of another session by its
// ancestors in any case, but by its mark that is much quicker.
func newMarks() marks {
	top, width := markRange()
	if width == 1 {
		return marks{} // there is little room
	}
	return marks{rand.N(top / width / 2)}
}

// of returns the mark of the nth command. Marks lie below the caller's own limit. Each
// range is wide enough to hold the marks of a sandbox that is nested in the command.
func (m marks) of(n uint64) mark {
	top, width := markRange()
	if n += m.skipped; n*width >= top {
		return mark{0, 1}
	}
	return mark{top - n*width - width + 1, top - n*width}
}

// command returns the n whose mark holds limit, or 0.
func (m marks) command(limit uint64) uint64 {
	top, width := markRange()
	return max((top-min(limit, top))/width, m.skipped) - m.skipped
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
