// Package wire defines the messages between a caller (package client) and its helper
// process (package helper).
//
// The messages travel over a Unix stream socket. Each is a [Header] and a body, and
// may carry descriptors. The caller sends requests, most of which contain a
// [Program], the encoded form of a plan. The helper answers each with a Done, and
// sends an Exit when a command ends.
//
// Both ends are the same binary, so structures are sent as they lie in memory, and
// the format needs no version.
//
// This package must import nothing, because an import would delay package helper's init.
// Package helper explains why that matters.
package wire

// These values of argv[0] name package helper's roles. A forker's child writes its own name over
// the forker's, so those three have the same length.
const (
	ArgPrefix = "[sandbox] "
	// ArgForker starts helpers and wardens, as copies of itself.
	ArgForker = ArgPrefix + "forker"
	// ArgHelper carries out programs.
	ArgHelper = ArgPrefix + "helper"
	// ArgWarden starts a helper and kills the processes that it leaves behind, on
	// hosts where no PID namespace does that.
	ArgWarden = ArgPrefix + "warden"
	// ArgStandIn represents a wrapped command on the host.
	ArgStandIn = ArgPrefix + "proxy"
)

// Fork is the only request that a forker takes. It has no Header, and comes with the new helper's
// socket. The answer is an int64: the pid of the new process, or a negated errno.
type Fork struct {
	Namespaces uint64 // CLONE_NEW flags
	Caps       uint64 // the capabilities to keep in a new user namespace, as a bit mask
	Warden     bool   // the new process is a warden, and the helper is its child
	Dumpable   bool   // the caller is, so the forker may be too
}

// Socket is a helper's or a forker's descriptor for the socket to its caller.
const Socket = 3

// Spare is a descriptor that the helper keeps free. As with 0, 1 and 2, a Spawn's steps may
// put a file there for the command.
const Spare = 5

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
	// Reaped has a ReapedBody, and answers no request.
	Reaped
)

// Header starts every message. Size is a multiple of 8.
type Header struct {
	Kind  Kind
	ID    uint32
	Size  uint32 // of the body
	Files uint32 // descriptors that come with it
}

// Program starts the body of a Run, RunInChild or Spawn. It is followed by the steps,
// then by a 64-bit offset for each pointer in the data, and then by the data. Each
// such pointer is sent as an offset too, and the helper adds the data's address.
type Program struct {
	Steps, Pointers uint32 // how many of each follow
	OutStart        uint32 // the part of data that Done carries back
	OutSize         uint32
	// Cgroup is 1 plus the index, among the message's descriptors, of the cgroup v2
	// directory in which the child starts. With 0 it starts in the helper's cgroup.
	Cgroup uint32
	// Last asks the helper to kill all other processes before it sends the Exit.
	Last uint32
	// Vital asks the helper to exit if the program fails.
	Vital uint32
	// ReportReaped asks the helper to send a Reaped for each child that it waits for from now on.
	ReportReaped uint32
}

// Step is one system call.
type Step struct {
	Call uint32
	Out  uint8 // the register for the result; 0 drops it
	// Opens says that the result is a descriptor, which the register then owns:
	// it is closed when the register is overwritten or, unless the register is
	// a lasting one, when the program ends.
	Opens bool
	// Skip is how many steps to skip after a tolerated error.
	Skip  uint16
	Kinds [8]ArgKind
	// Tolerate has a bit for each errno that is not a failure. The result is
	// then the negated errno.
	Tolerate [2]uint64
	Args     [6]uint64
}

// Values of Step.Call that are not system calls. The helper carries them out itself.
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

// The kinds of argument.
const (
	Value    ArgKind = iota // the argument itself
	Address                 // an offset in the program's data
	Register                // a register's number
	File                    // an index among the message's descriptors
)

// The helper has Registers registers. Those numbered below Lasting keep their
// descriptors from one program to the next.
const (
	Lasting   = 8
	Registers = 32
)

// SignalBody sends a signal to the command that Spawn request Command started.
type SignalBody struct {
	Command uint32
	Signal  uint32
	// If MarkMax is not zero, the signal goes instead to every descendant of the
	// helper whose mark lies between MarkMin and MarkMax.
	//
	// A mark is a process's hard RLIMIT_LOCKS, which each command gets its own
	// value of. Linux has not enforced that limit since 2.4 (getrlimit(2)), children
	// inherit it, and a command cannot raise it. So it identifies a command's
	// processes without a cgroup, even after setsid or the death of their parent.
	MarkMin, MarkMax uint64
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
	StepUnshare = -3 // the helper could not make its namespaces, and has ended
	StepCaps    = -4 // the helper could not drop capabilities, and has ended
)

// ExitBody is how a command ended.
type ExitBody struct {
	Status    uint64 // as wait4 gives it
	CPUMicros int64
	PeakKiB   int64
}

// ReapedBody is what a dead child of the helper has used, with the descendants that it waited for.
type ReapedBody struct {
	Mark      uint64 // see SignalBody
	CPUMicros int64
}

// How a stand-in ends.
//
// A stand-in sends one end of a new stream, with its three standard descriptors, over
// Socket. On the stream it writes its arguments and then its environment, each as a
// 32-bit size followed by NUL-terminated strings. Then it writes a zero byte to say
// that it is ready, and a byte for each signal that it gets. The caller answers with
// two bytes when the command has ended. The first is one of these.
const (
	StandInExit = 0 // the second byte is the exit code
	StandInKill = 1 // the second byte is a signal to die by
)
