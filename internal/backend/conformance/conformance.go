// Package conformance is the test suite that every backend must pass. It uses only
// the public API, and needs only a POSIX shell and its common tools inside the
// sandbox.
//
// The suite runs whole on each backend. What a backend cannot do is declared in
// [Backend], and the suite then checks what the backend does instead.
//
//	native           TestConformance in internal/test/e2e
//	unconfined       TestOtherBackends in the root package; outside Linux, TestConformance
//	microVM          TestMicroVMConformance in internal/test/e2e, on a real guest
//	guest protocol   TestOtherBackends, with a native sandbox in place of the guest
package conformance

import (
	"slices"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

// Backend says how to get a sandbox of one backend, and how that backend differs
// from the native one. The zero value is the native backend with its default layers.
type Backend struct {
	// Options select the backend. The suite adds its own.
	Options []sandbox.Option
	// Swap, if set, is called on each new sandbox. It can put in a backend that New
	// would not choose on this host.
	Swap func(*sandbox.Sandbox)

	// NoOverlay means that the backend cannot mount an overlay. New then refuses an
	// image with ErrConflict.
	NoOverlay bool
	// Unconfined means that nothing keeps commands from the host's files. New then refuses
	// rootfs.CopyOnWrite with ErrConflict, and takes only rootfs.Copy.
	Unconfined bool
	// NoHistory means that Checkpoint fails with ErrConflict.
	NoHistory bool
	// NoDirectoryRename means that renaming one of the host's directories under
	// copy-on-write fails with EXDEV, so that mv copies it.
	NoDirectoryRename bool
	// EarlierGuest means a guest of a protocol before 5. Remove, Rename and reading a
	// symlink then fail with ErrConflict, and a denial is reported only with its command's end.
	EarlierGuest bool
	// NoLongScript means that a script which is too long for an argument fails with E2BIG.
	NoLongScript bool
	// NoTerminal means that a command with a TTY fails with ErrUnsupported.
	NoTerminal bool
	// NoLimits means that a command with any of Cmd.Limits but Output fails with ErrUnsupported.
	NoLimits bool
	// NoPeakMemory means that Usage.PeakMemory is always zero.
	NoPeakMemory bool
	// ProcessGroupsOnly means that the backend knows a command's descendants only
	// by their process group. A process that calls setsid escapes a timeout, and
	// the host's init reaps orphans.
	ProcessGroupsOnly bool
	// VirtualMachine means that commands always run in an image, and that every
	// workspace is copy-on-write.
	VirtualMachine bool
}

// Unconfined returns the traits of the unconfined backend.
func Unconfined() Backend {
	return Backend{
		Options:   []sandbox.Option{sandbox.Disabled()},
		NoOverlay: true, Unconfined: true, NoTerminal: true, NoLimits: true, NoPeakMemory: true, ProcessGroupsOnly: true,
	}
}

// New returns a sandbox of this backend that closes with the test.
func (b Backend) New(t *testing.T, opts ...sandbox.Option) *sandbox.Sandbox {
	t.Helper()
	sb := testbox.New(t, slices.Concat(b.Options, opts)...)
	if b.Swap != nil {
		b.Swap(sb)
	}
	return sb
}

// fixture is the sandbox and the session that most cases share, since opening one
// can mean booting a virtual machine.
type fixture struct {
	Backend
	sandbox *sandbox.Sandbox
	session *sandbox.Session
}

// Run runs the whole suite on b, as subtests of t.
func Run(t *testing.T, b Backend) {
	dir := testbox.MakeTree(t, map[string]string{"hello.txt": "hello\n", "sub/": "", "tool": "#!/bin/sh\necho tool $1\n"})
	f := &fixture{Backend: b}
	f.sandbox = b.New(t, sandbox.WithWorkspace(dir), sandbox.WithEnv("FROM_SANDBOX=1", "BOTH=sandbox"), sandbox.WithOutputLimit(1000))

	// These cases open their own sessions.
	t.Run("Run gives a fresh sandbox", f.freshSandbox)
	t.Run("Close cancels what runs", f.closeCancels)
	t.Run("interruptions", f.interruptions)
	t.Run("no workspace", f.noWorkspace)
	t.Run("direct workspace", f.directWorkspace)
	t.Run("Changes and Keep", f.copyOnWrite)
	t.Run("a directory is renamed", f.renameDirectory)
	t.Run("Save", f.save)
	t.Run("history", f.history)
	t.Run("commits", f.commits)
	t.Run("events", f.events)
	t.Run("denial events", f.denialEvents)

	f.session = testbox.Open(t, f.sandbox)
	t.Run("exit codes", f.exitCodes)
	t.Run("cannot start", f.cannotStart)
	t.Run("long script", f.longScript)
	t.Run("long argument", f.longArgument)
	t.Run("environment", f.environment)
	t.Run("streams", f.streams)
	t.Run("output limit", f.outputLimit)
	t.Run("too much output", f.outputExceeded)
	t.Run("limits of a command", f.commandLimits)
	t.Run("pipes closed after the start", f.pipesClosedAfterStart)
	t.Run("failing writer", f.failingWriter)
	t.Run("background child", f.backgroundChild)
	t.Run("timeout", f.timeout)
	t.Run("grace", f.grace)
	t.Run("grace for children", f.graceForChildren)
	t.Run("cancel", f.cancel)
	t.Run("signal", f.signal)
	t.Run("kill", f.kill)
	t.Run("signal channel", f.signalChannel)
	t.Run("interactive", f.interactive)
	t.Run("terminal", f.terminal)
	f.fileCalls(t)
	t.Run("concurrent", f.concurrent)
	t.Run("home", f.home)
	t.Run("too long", f.tooLong)
}

// RunFileCalls runs only the cases that an earlier guest changes: the file calls, and limits.
func RunFileCalls(t *testing.T, b Backend) {
	f := &fixture{Backend: b, sandbox: b.New(t, sandbox.WithWorkspace(testbox.MakeTree(t, nil)))}
	f.session = testbox.Open(t, f.sandbox)
	f.fileCalls(t)
	t.Run("limits of a command", f.commandLimits)
}

func (f *fixture) fileCalls(t *testing.T) {
	t.Run("files", f.files)
	t.Run("copy in", f.copyIn)
	t.Run("FS", f.fileSystem)
	if f.EarlierGuest {
		t.Run("earlier file calls", f.earlierFileCalls)
		return
	}
	t.Run("open files", f.openFiles)
	t.Run("entries", f.entries)
	t.Run("entries of the host", f.hostsEntries)
	t.Run("copy out", f.copyOut)
	t.Run("copy in and out", f.roundTrip)
	t.Run("masks are not copied out", f.masksOut)
	t.Run("edits and searches", f.editsAndSearches)
}

func (f *fixture) freshSandbox(t *testing.T) {
	testbox.WantOutput(t, f.sandbox, "hello", `touch ~/left && cat hello.txt`)
	testbox.WantRefused(t, f.sandbox, `test -e ~/left`)
}
