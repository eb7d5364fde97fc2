package proto

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/sandbox/sandbox/internal/agent/search"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

// op says which call a request makes. The numbers are part of the protocol. A call
// is one request and one reply, unless its comment lists more.
type op uint8

const (
	opHello op = iota + 1
	opPing
	opOpen  // request, stream, reply
	opStart // request, reply, streams both ways, reply
	opSignal
	opSignalTree
	opResize
	opMute      // the host's writer failed, so the command's writes must too
	opReadFile  // request, stream back, reply
	opWriteFile // request, stream, reply
	opMkdirAll
	opSymlink
	opStat
	opReadDir // request, replies until one has no More
	opDial    // request, reply, streams both ways
	opExport  // request, stream back, reply
	opReset
	opPrepare
	opQuiesce

	// Protocol 3 adds the next seven. The first four surround a snapshot of an open session.

	opPark
	opRejoin // request, reply, and then the rest of a parked call
	opWake
	opAdopt
	opFlush
	opApplied
	opSync // request, stream, reply

	// Protocol 5 adds the rest.

	opLstat
	opReadlink // the reply has the target as its one file's name
	opChmod
	opRemove
	opRename
	opOpenFile   // request, reply, and then the exchanges in openfile.go
	opCreateFile // the same
	opReadTree   // request, stream back, reply
	opWriteTree  // request, stream, reply
	opRewrite    // request, a stream of Limit bytes, reply
	opSearch     // request, replies until one has no More
	opDenials
)

// parks reports whether a call of this kind is parked during a snapshot, as opposed to
// being one of those that surround it.
func (o op) parks() bool { return o != opPark && o != opRejoin && o != opWake && o != opAdopt }

// setsClock reports whether a request of this kind carries the time. Open does because
// a guest's clock drifts while it waits in a pool.
func (o op) setsClock() bool { return o == opHello || o == opOpen || o == opWake || o == opAdopt }

// Entropy is random data with which a booted or restored guest seeds its kernel's
// generator.
type Entropy [64]byte

// Export names a stream that a guest can produce.
type Export uint8

const (
	ExportChanges Export = iota + 1 // of the workspace
	ExportRoot                      // all files, as a tar archive
	// ExportUnignored is ExportChanges that may leave out what git ignores. It came
	// with protocol 2.
	ExportUnignored
)

// request starts a call. Its fields, and those of reply, have numbers for keys, to
// keep messages small. Version and Error must keep their numbers, so that any two
// versions can at least report a mismatch.
type request struct {
	Version int            `cbor:"1,keyasint"`
	Op      op             `cbor:"2,keyasint"`
	Entropy *Entropy       `cbor:"3,keyasint,omitempty"`
	Setup   *Setup         `cbor:"4,keyasint,omitempty"`
	Command *command       `cbor:"5,keyasint,omitempty"`
	Process uint64         `cbor:"6,keyasint,omitempty"`
	Signal  syscall.Signal `cbor:"7,keyasint,omitempty"`
	Size    *backend.Size  `cbor:"8,keyasint,omitempty"`
	Stream  kind           `cbor:"9,keyasint,omitempty"`
	Path    string         `cbor:"10,keyasint,omitempty"` // for opDial, the address
	Target  string         `cbor:"11,keyasint,omitempty"` // a symlink's target, or a new name; for opDial, the network
	Perm    fs.FileMode    `cbor:"12,keyasint,omitempty"`
	Limit   int64          `cbor:"13,keyasint,omitempty"`
	Export  Export         `cbor:"14,keyasint,omitempty"`
	Now     int64          `cbor:"15,keyasint,omitempty"` // nanoseconds since 1970

	Call  uint64            `cbor:"16,keyasint,omitempty,omitzero" since:"3" setting:"Checkpoint"` // this call's id; for opRejoin, the parked call's
	Calls []callCount       `cbor:"17,keyasint,omitempty,omitzero" since:"3" setting:"Checkpoint"`
	Files map[string][]byte `cbor:"18,keyasint,omitempty,omitzero" since:"3" setting:"Resume"`

	EndCommands bool          `cbor:"19,keyasint,omitempty,omitzero" since:"3" setting:"OpenAt"`
	Applied     []appliedFile `cbor:"20,keyasint,omitempty,omitzero" since:"3" setting:"Sync"`

	Search *search.Query `cbor:"30,keyasint,omitempty,omitzero" since:"5" setting:"Grep"`
}

// callCount says how many bytes the host has sent on a call's connection.
type callCount struct {
	_          struct{} `cbor:",toarray"`
	Call, Sent uint64
}

type command struct {
	Args, Env     []string
	Dir           string
	Shell, Last   bool
	Stdin, Stderr bool
	TTY           *backend.Size
	Limits        backend.Limits `cbor:",omitempty,omitzero" since:"5" setting:"Cmd.Limits" flag:"--cpu-time, --stack, --file-size or --open-files"`
	User          string         `cbor:",omitempty,omitzero" since:"5" setting:"Cmd.User"`
}

type reply struct {
	Version int         `cbor:"1,keyasint,omitempty"`
	Error   *failure    `cbor:"2,keyasint,omitempty"`
	Status  *exitStatus `cbor:"3,keyasint,omitempty"`
	Files   []fileInfo  `cbor:"4,keyasint,omitempty"`
	More    bool        `cbor:"5,keyasint,omitempty"`
	Workdir string      `cbor:"6,keyasint,omitempty"`
	Layers  []layerRow  `cbor:"7,keyasint,omitempty"`

	Sent []uint64 `cbor:"8,keyasint,omitempty,omitzero" since:"3" setting:"Checkpoint"` // the guest's count for each of request.Calls

	Found   *search.Result `cbor:"15,keyasint,omitempty,omitzero" since:"5" setting:"Grep"`
	Denials []lateDenial   `cbor:"9,keyasint,omitempty,omitzero" since:"5" setting:"WithObserver" flag:"--events"`
}

type fileInfo struct {
	_         struct{} `cbor:",toarray"`
	Name      string
	Size      int64
	Mode      fs.FileMode
	Sec, Nsec int64
}

// Bounds on what a guest can make the host keep.
const (
	dirBatch    = 1024
	maxDirBytes = 128 << 20 // about a million entries
	maxName     = 255
	maxPath     = 4096
	maxText     = 2048
	maxErrno    = 4095
	maxSignal   = 64
)

func packInfo(f backend.FileInfo) fileInfo {
	return fileInfo{Name: f.Name, Size: f.Size, Mode: f.Mode, Sec: f.ModTime.Unix(), Nsec: int64(f.ModTime.Nanosecond())}
}

func (f fileInfo) unpack() backend.FileInfo {
	return backend.FileInfo{Name: f.Name, Size: f.Size, Mode: f.Mode, ModTime: time.Unix(f.Sec, f.Nsec)}
}

// isEntry reports whether a caller may safely join f's name to a path.
func (f fileInfo) isEntry() bool {
	return f.Name != "" && f.Name != "." && f.Name != ".." && len(f.Name) <= maxName &&
		!strings.ContainsAny(f.Name, "/\x00") && f.Size >= 0
}

func decodeReply(payload []byte) (*reply, error) {
	var r reply
	if err := replyCodec().Unmarshal(payload, &r); err != nil {
		return nil, violation("an unreadable reply: %s", Printable(err.Error()))
	}
	return &r, nil
}

// Printable shortens a guest's text and removes what a terminal would act on.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text[:min(len(text), maxText)])
}

// failure is an error on the wire. It carries enough for errors.Is to work on the
// host.
type failure struct {
	Text  string
	Errno uint16
	Is    uint8 // a bit for each of sentinels
}

// sentinels lists the errors that keep their identity on the wire. Their order is
// part of the protocol.
func sentinels() [5]error {
	return [...]error{exec.ErrNotFound, os.ErrProcessDone, spec.ErrClosed, spec.ErrUnsupported, spec.ErrConflict}
}

func packError(err error) *failure {
	if err == nil {
		return nil
	}
	f := &failure{Text: Printable(err.Error())}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		f.Errno = uint16(errno)
	}
	for i, sentinel := range sentinels() {
		if errors.Is(err, sentinel) {
			f.Is |= 1 << i
		}
	}
	return f
}

// guestError is an error that a working guest reported.
type guestError struct {
	text   string
	causes []error
}

func (e *guestError) Error() string   { return e.text }
func (e *guestError) Unwrap() []error { return e.causes }

func (f *failure) unpack() error {
	if f == nil {
		return nil
	}
	e := &guestError{text: Printable(f.Text)}
	if f.Errno > 0 && f.Errno <= maxErrno {
		e.causes = append(e.causes, syscall.Errno(f.Errno))
	}
	for i, sentinel := range sentinels() {
		if f.Is&(1<<i) != 0 {
			e.causes = append(e.causes, sentinel)
		}
	}
	return e
}

// Reported reports whether err was sent by a working guest, as opposed to being a
// failure to reach it.
func Reported(err error) bool { return errors.As(err, new(*guestError)) }
