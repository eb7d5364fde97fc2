package plan

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// CWD is AT_FDCWD.
var CWD = Int(unix.AT_FDCWD)

// Open adds an openat2 call. Its descriptor is closed on exec.
func (p *Plan) Open(label string, out Reg, dir Arg, path string, how unix.OpenHow) Step {
	how.Flags |= unix.O_CLOEXEC
	return p.Call(label, unix.SYS_OPENAT2, dir, p.String(path), Struct(p, how), Int(unsafe.Sizeof(how))).Opens(out)
}

// Prctl adds a prctl call.
func (p *Plan) Prctl(label string, option, value int) Step {
	return p.Call(label, unix.SYS_PRCTL, Int(option), Int(value))
}

// SetLimit sets a resource's soft and hard limits.
func (p *Plan) SetLimit(label string, resource int, value uint64) Step {
	return p.Call(label, unix.SYS_PRLIMIT64, Null, Int(resource), Struct(p, unix.Rlimit{Cur: value, Max: value}))
}

// Write adds a write of data.
func (p *Plan) Write(label string, fd Arg, data []byte) Step {
	return p.Call(label, unix.SYS_WRITE, fd, p.Bytes(data), Int(len(data)))
}
