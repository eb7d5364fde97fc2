package disklimit

import (
	"strconv"

	"github.com/sandbox/sandbox/internal/sys/proc"

	"golang.org/x/sys/unix"
)

// Reserve decides whether a call of fallocate(2) may run, since one call can fill a disk
// between two readings of the gauges. It returns 0 to allow the call, or the errno that
// the call should fail with. That is ENOSPC if it would pass the limit.
func (w *Watch) Reserve(pid, fd int, offset, length int64) unix.Errno {
	if w == nil || offset < 0 || length < 0 || offset+length < 0 {
		return 0 // the kernel refuses such a range
	}
	f, err := w.sandbox.openFile(proc.Process(pid), strconv.Itoa(fd))
	if f == nil && (err == nil || proc.Ended(err)) {
		return 0
	}
	need := length
	if f != nil {
		// Blocks that the file has already are not allocated again.
		need = min(length, max(0, max(offset+length, f.stat.Size)-f.bytes()))
	}
	switch {
	case w.reserve(need):
		return 0
	case f == nil:
		// The file could not be identified, and may lie in a grant that has no limit. On
		// EOPNOTSUPP programs fall back to writing zeros, which the gauges see.
		return unix.EOPNOTSUPP
	}
	return unix.ENOSPC
}

// Admit decides whether the caller's process may add size bytes to the file at a path
// inside. The gauges do not follow that process, and it cannot be killed.
func (w *Watch) Admit(path string, size int64) bool {
	return !w.sandbox.Covers(path) || w.reserve(size)
}

// reserve sets need bytes aside, if there is room for them.
func (w *Watch) reserve(need int64) bool {
	w.enforceIf(func() bool { return need > w.room()-max(w.filled.growth(), w.reserved.growth()) })
	w.mu.Lock()
	defer w.mu.Unlock()
	fits := need <= w.room()-w.reserved.growth()
	if fits {
		w.reserved.total += need
		w.unsurveyed = true
	}
	return fits
}
