// Package wire is the format of the messages between a caller and its helper.
// Both ends are the same binary, so structures cross as they lie in memory.
//
// The helper imports this package, so it must import nothing.
package wire

// A process is a helper when its first argument is one of these.
const (
	ArgPrefix = "[sandbox] "
	// ArgHelper carries out programs.
	ArgHelper = ArgPrefix + "helper"
	// ArgWarden starts a helper and kills all that it leaves behind. It stands
	// in for a PID namespace.
	ArgWarden = ArgPrefix + "warden"
	// ArgStandIn stands in for a wrapped command on the host.
	ArgStandIn = ArgPrefix + "proxy"
)

// Socket is the descriptor on which a helper finds its caller.
const Socket = 3

// Limits of one message.
const (
	MaxBody = 64 << 20
	// FilesPerSend stays under the kernel's SCM_MAX_FD. More files follow in
	// further sends, and a reply holds no more than this.
	FilesPerSend = 250
)

// Kind is a message's type.
type Kind uint32

// A request is answered by a Done with the same ID.
const (
	// Run carries out a program in the helper's main thread.
	Run Kind = iota + 1
	// RunInChild carries it out in a short-lived child that shares the helper's
	// memory and descriptors, so that it can give up its rights.
	RunInChild
	// Spawn is RunInChild for a program that ends in execve. An Exit follows.
	Spawn
	// Signal has a SignalBody.
	Signal
	// Done has a DoneBody, then the program's output.
	Done
	// Exit has an ExitBody.
	Exit
)

// Header starts every message. Size is a multiple of 8.
type Header struct {
	Kind  Kind
	ID    uint32
	Size  uint32 // of the body
	Files uint32 // descriptors that come with it
}

// Program starts the body of Run, RunInChild and Spawn. Then come the steps,
// the offsets in data of pointers to relocate (64 bits each), and data.
type Program struct {
	Steps, Pointers uint32
	OutStart        uint32 // the part of data that Done carries back
	OutSize         uint32
	// Cgroup is one more than the index of the file, a cgroup v2 folder, in
	// which the child starts. Zero is none.
	Cgroup uint32
	// Last asks that all else be killed before the Exit is sent.
	Last uint32
	// Vital asks the helper to exit if the program fails.
	Vital uint32
	_     uint32
}

// Step is one system call.
type Step struct {
	Call uint32
	Out  uint8 // the register for the result; 0 drops it
	// Opens says that the result is a descriptor, which the register then owns:
	// it is closed when the register is overwritten or, unless the register is
	// a lasting one, when the program ends.
	Opens bool
	// Skip is how many steps to pass over after a tolerated error.
	Skip  uint16
	Kinds [8]ArgKind
	// Tolerate has a bit for each errno that is not a failure. The result is
	// then the negated errno.
	Tolerate [2]uint64
	Args     [6]uint64
}

// Calls that are the helper's own.
const (
	// Store writes argument 1, as 32 bits, at the address in argument 0.
	Store = 1<<16 + iota
	// Return moves the descriptor in the register numbered by argument 0 into
	// the reply. A register that holds none returns nothing.
	Return
	// Nop succeeds with the result 0.
	Nop
)

// ArgKind says how to read an argument.
type ArgKind uint8

const (
	Value    ArgKind = iota
	Address          // an offset in the program's data
	Register         // a register's number
	File             // an index among the message's descriptors
)

// Registers below Lasting keep their descriptors between programs.
const (
	Lasting   = 8
	Registers = 32
)

// SignalBody sends a signal to the command that Spawn request Command started.
type SignalBody struct {
	Command uint32
	Signal  uint32
	// With a non-zero TagMax, the signal goes to every process whose hard
	// RLIMIT_LOCKS lies between these. Linux has ignored that limit since 2.4,
	// and it is inherited and cannot be raised, so it can name a command's tree
	// across setsid and reparenting without a cgroup.
	TagMin, TagMax uint64
}

// DoneBody is a request's outcome.
type DoneBody struct {
	Errno uint32 // 0 for success
	Step  int32  // the step that failed, or one of the constants below
	// Denied says that some tolerated error was EACCES, which a search along
	// PATH must report over a later ENOENT.
	Denied uint32
	_      uint32
}

// Failures that belong to no step.
const (
	StepRequest = -1 // creating the child, or sending the signal
	StepReceive = -2 // the helper lacked memory or descriptors, and ran nothing
)

// ExitBody is how a command ended.
type ExitBody struct {
	Status    uint64 // as wait4 gives it
	CPUMicros int64
	PeakKiB   int64
}

// A proxy sends one end of a new stream, with its three standard descriptors,
// over Socket. On the stream it writes its arguments and its environment, each
// as a 32-bit size and NUL-ended strings, then a byte for each signal that it
// gets. It ends as the two bytes of the answer say.
const (
	StandInExit = 0 // the second byte is the exit code
	StandInKill = 1 // the second byte is a signal to die by
)
