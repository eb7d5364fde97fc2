// Package backend is the contract between the public API and the three ways to run
// a sandbox: native (processes on the host), microvm and unconfined.
//
// The root package chooses a backend, which compiles a [Config] into an [Engine].
// The engine opens a [Session] for each sandbox, and a session starts a [Process]
// for each command. Every method is required. A backend that has nothing to give
// returns spec.ErrConflict, and never leaves a method out. Package conformance
// tests all three backends against this contract.
//
// Timeouts, output capture, "~" and argument checks are not a backend's job. The
// root package does them, once. This package also has the parts that backends
// share: the [Pool], the queue of [Cleanups], and the set of [Running] commands.
package backend

import (
	"context"
	"io"
	"io/fs"
	"log/slog"
	"net"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/agent/search"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/network"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/filetree"
)

// Config is a whole policy: its spec, and what cannot be plain data.
type Config struct {
	Spec   spec.Spec
	Local  view.Local
	Image  *image.Image   // nil for none
	Egress *egress.Policy // nil for none
	Logger *slog.Logger   // nil to log nothing
	Pool   int            // how many sandboxes to keep ready

	// Networks describes the private networks, which a sandbox joins through Watch.Member.
	Networks []network.Membership
}

// Extras describes the rest of the policy for the spec's conflict rules.
func (c *Config) Extras() spec.Extras {
	return spec.Extras{
		Image: c.Image != nil, Egress: c.Egress != nil, Secrets: c.Egress != nil && len(c.Egress.Secrets) > 0,
		Unmasked: c.Local.Unmasked, Networks: len(c.Networks) > 0,
	}
}

// Engine is a compiled policy, from which sandboxes are opened. Its methods are safe
// for concurrent use.
type Engine interface {
	// Open returns a sandbox that no command has used. ctx bounds only the opening.
	Open(ctx context.Context, r Request) (Session, error)
	// Report covers the layers that the policy concerns, in any order.
	Report() []spec.LayerStatus
	// Close frees what the engine holds. The caller has closed its sessions first.
	Close() error
}

// Request is what one sandbox is opened with. An engine was compiled for the kinds
// of path in its Config, and refuses a request that it could not confine.
type Request struct {
	Workspace *spec.Workspace
	Grants    []spec.Grant
	Env       []string // KEY=VALUE
	// Dir is the working directory of a sandbox that has no workspace. If it is empty,
	// that is the image's working directory, or else the home directory.
	Dir string
	// Once says that the sandbox is for exactly one command. The engine may then leave an
	// error of the set-up for Start to return.
	Once bool

	// At most one of these is set, and neither with Once. From is the checkpoint that the
	// sandbox starts from, which stays the caller's to close. At is the absolute path of a
	// lasting session's directory.
	From *checkpoint.Checkpoint
	At   string

	Watch
}

// Watch is the caller's side of a session. It stays the same when a backend replaces the
// session's sandbox. Each field may be nil.
type Watch struct {
	// Live has the session's own egress rules, and hears of the gateway's decisions.
	Live *gateway.Live
	// Member is the session's place on its private networks.
	Member *network.Member
	// Denied hears of each denial as soon as the backend does, also after its command has
	// ended. command is a Command.ID, or 0 if that is not known. Denied must not block.
	Denied func(command int, d spec.Denial)
}

// DeniedTo returns Denied for one command, or nil.
func (w Watch) DeniedTo(command int) func(spec.Denial) {
	if w.Denied == nil {
		return nil
	}
	return func(d spec.Denial) { w.Denied(command, d) }
}

// Tell calls Denied, if it is set.
func (w Watch) Tell(command int, d spec.Denial) {
	if w.Denied != nil {
		w.Denied(command, d)
	}
}

// RequestFor returns the request for a spec's own workspace, grants and variables.
func RequestFor(s *spec.Spec, once bool) Request {
	return Request{Workspace: s.Workspace, Grants: s.Grants, Env: s.Env, Once: once}
}

// Into returns a copy of s with the request's workspace, grants and variables.
func (r Request) Into(s spec.Spec) *spec.Spec {
	s.Workspace, s.Grants, s.Env = r.Workspace, r.Grants, r.Env
	return &s
}

// Session is one open sandbox. Its methods are safe for concurrent use, and fail
// with spec.ErrClosed after Close.
type Session interface {
	Inside
	Work
	History

	// Masks lists the paths that the policy hides. The caller must not change the list.
	Masks(ctx context.Context) ([]view.Mask, error)
}

// Inside is what can be done in a sandbox, always with the rights of a command.
//
// Paths are as a command sees them, and a relative one starts at Workdir. An error
// about a file is an *fs.PathError around a syscall.Errno.
type Inside interface {
	// Start returns once the program is running. ctx bounds only the start.
	// The error for a missing program matches exec.ErrNotFound.
	Start(ctx context.Context, cmd Command) (Process, error)

	// ReadFile copies a regular file to w. The error for a file that is longer than
	// limit matches syscall.EFBIG.
	ReadFile(ctx context.Context, path string, w io.Writer, limit int64) error
	// WriteFile creates or truncates a regular file, and creates its parents.
	WriteFile(ctx context.Context, path string, r io.Reader, perm fs.FileMode) error
	// Rewrite replaces the content of a regular file in place, so it keeps its mode, owner and
	// links. A full disk or the end of ctx leaves the old content. data has at most MaxRewrite bytes.
	Rewrite(ctx context.Context, path string, data []byte) error
	MkdirAll(ctx context.Context, path string, perm fs.FileMode) error
	// Symlink replaces anything at path but a directory.
	Symlink(ctx context.Context, target, path string) error
	// Stat follows symlinks. Lstat and ReadDir do not, and ReadDir sorts by name.
	Stat(ctx context.Context, path string) (FileInfo, error)
	Lstat(ctx context.Context, path string) (FileInfo, error)
	ReadDir(ctx context.Context, path string) ([]FileInfo, error)
	Readlink(ctx context.Context, path string) (string, error)
	// Chmod follows symlinks, and sets only the nine permission bits.
	Chmod(ctx context.Context, path string, perm fs.FileMode) error
	// Remove removes a file, a symlink or an empty directory.
	Remove(ctx context.Context, path string) error
	// Rename is rename(2).
	Rename(ctx context.Context, from, to string) error

	// OpenFile opens a regular file, and CreateFile opens one as WriteFile does. ctx bounds
	// the file's life. An open file delays no other call. It carries on across Checkpoint
	// and Sync, and fails after Restore or Close.
	OpenFile(ctx context.Context, path string) (Reader, error)
	CreateFile(ctx context.Context, path string, perm fs.FileMode) (io.WriteCloser, error)

	// WriteTree makes path a copy of tree, which has no hard links, as MkdirAll, WriteFile and
	// Symlink would. Its directories stay open to their owner.
	WriteTree(ctx context.Context, path string, tree filetree.Tree) error
	// ReadTree visits the file or directory at path. It follows no symlink beneath that, and
	// leaves out special files. The entries are as hostile as the sandbox.
	ReadTree(ctx context.Context, path string, visit filetree.Visit) error

	// Search finds files or lines. The query's path is as any other here.
	Search(ctx context.Context, q search.Query) (search.Result, error)

	// Dial connects to a "tcp", "tcp4", "tcp6" or "unix" address inside.
	Dial(ctx context.Context, network, address string) (net.Conn, error)

	// Workdir is the working directory of a command that sets none of its own.
	Workdir() string
	// Home is the value of HOME for a command that sets none of its own.
	Home(ctx context.Context) (string, error)

	// Close returns once every process is dead. It may be called more than once.
	Close() error
}

// Work brings what commands have written out of a sandbox. Each method's error
// matches spec.ErrConflict if the sandbox has nothing of that kind.
type Work interface {
	// Changes returns what has changed in a copy-on-write workspace. With skipIgnored
	// it leaves out the files that git ignores.
	Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error)
	// Save writes the sandbox's image to dir, with what commands have changed in it.
	Save(ctx context.Context, to image.Destination) (image.Image, error)
	// Keep makes the written files outlast Close, in dir, until release is called.
	Keep(ctx context.Context) (dir string, release func(), err error)
}

// History moves a sandbox between states of its files. Checkpoint and Restore fail with
// spec.ErrConflict if the sandbox cannot have checkpoints. After any other failure the
// sandbox is still usable.
type History interface {
	// Checkpoint records the present state. Running processes carry on.
	Checkpoint(ctx context.Context) (*checkpoint.Checkpoint, error)
	// Mark is Checkpoint for a caller that takes one around every command. Commands cannot tell
	// that it was taken, even where that costs more.
	Mark(ctx context.Context) (*checkpoint.Checkpoint, error)
	// Compare lists what differs between two of the session's checkpoints. In a microVM its
	// error matches errors.ErrUnsupported.
	Compare(ctx context.Context, from, to *checkpoint.Checkpoint) ([]checkpoint.Difference, error)
	// Restore ends every process and goes to a state, which stays the caller's to close.
	Restore(ctx context.Context, to *checkpoint.Checkpoint) error
	// Sync takes in the host's changes to a copy-on-write workspace, if there is one.
	Sync(ctx context.Context) error
}

// ErrNoHistory is the error for a checkpoint of a sandbox that cannot have any.
var ErrNoHistory = spec.Conflict("checkpoints and lasting sessions need a copy-on-write workspace or an image")

// NoHistory is the History of a sandbox whose commands write to the host directly.
type NoHistory struct{}

// Checkpoint implements History.
func (NoHistory) Checkpoint(context.Context) (*checkpoint.Checkpoint, error) {
	return nil, ErrNoHistory
}

// Mark implements History.
func (NoHistory) Mark(context.Context) (*checkpoint.Checkpoint, error) { return nil, ErrNoHistory }

// Compare implements History.
func (NoHistory) Compare(_ context.Context, _, _ *checkpoint.Checkpoint) ([]checkpoint.Difference, error) {
	return nil, ErrNoHistory
}

// Restore implements History.
func (NoHistory) Restore(context.Context, *checkpoint.Checkpoint) error { return ErrNoHistory }

// Sync implements History.
func (NoHistory) Sync(context.Context) error { return nil }

// NoWork is the Work of a sandbox whose commands write to the host directly.
type NoWork struct{}

// Changes implements Work.
func (NoWork) Changes(context.Context, bool) (*changes.Set, error) {
	return nil, spec.Conflict("Changes needs a copy-on-write workspace")
}

// Save implements Work.
func (NoWork) Save(context.Context, image.Destination) (image.Image, error) {
	return image.Image{}, spec.Conflict("Save needs an image")
}

// Keep implements Work.
func (NoWork) Keep(context.Context) (string, func(), error) {
	return "", nil, spec.Conflict("Keep needs a copy-on-write workspace or an image")
}
