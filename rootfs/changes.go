package rootfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/spec"
)

// Changes is a snapshot of what commands did to a copy-on-write workspace, taken by
// a session's Changes method. It holds its own copy of the content, so later
// commands and the closing of the session do not affect it. It is safe for
// concurrent use.
//
// List, Diff and Apply take the same options. If you pass the same ones to each,
// Apply writes the changes that you reviewed.
type Changes changes.Set

// ChangeKind says what happened to a path.
type ChangeKind = changes.Kind

// The kinds of change. A rename is a deletion and an addition.
const (
	Added       ChangeKind = changes.Added
	Modified    ChangeKind = changes.Modified // in content or type, and perhaps in mode too
	Deleted     ChangeKind = changes.Deleted
	ModeChanged ChangeKind = changes.ModeChanged
)

// Change describes what happened to one file, symlink or directory.
type Change struct {
	Path    string      `json:"path"` // relative to the workspace; may not be valid UTF-8
	Kind    ChangeKind  `json:"kind"`
	Mode    fs.FileMode `json:"mode"`     // 0 when Deleted
	OldMode fs.FileMode `json:"old_mode"` // 0 when Added
	Size    int64       `json:"size"`     // of the new content
}

// ChangeOption is an option of [Changes.List], [Changes.Diff] and [Changes.Apply].
type ChangeOption func(*changes.Options)

// IncludeGit includes changes inside .git directories, at any depth. By default they
// are left out, because git on the host would run hooks and obey settings that a
// command put there. Diff never includes them. [Commits] brings back only the history.
func IncludeGit() ChangeOption { return func(o *changes.Options) { o.Git = true } }

// IncludeHidden includes changes at paths that the sandbox hid from its commands. By
// default they are left out.
func IncludeHidden() ChangeOption { return func(o *changes.Options) { o.Hidden = true } }

// SkipIgnored leaves out untracked files that match the workspace's .gitignore files
// or .git/info/exclude. It uses those rules as the commands left them. By default
// ignored files are included.
func SkipIgnored() ChangeOption { return func(o *changes.Options) { o.SkipIgnored = true } }

// Only selects the changes at or beneath these relative paths, and the new parent
// directories that they need. The default is the whole workspace. A path that is
// empty, absolute or outside the workspace is an error in Diff and Apply.
func Only(paths ...string) ChangeOption {
	return func(o *changes.Options) { o.Only = append(append([]string{}, o.Only...), paths...) }
}

// Into makes Apply write to dir, which should be a copy of the workspace's original
// state. The default is the workspace's directory on the host, so a workspace inside
// an image needs this option. An empty dir is an error in Apply.
func Into(dir string) ChangeOption { return func(o *changes.Options) { o.Into = &dir } }

// Merge makes Apply merge a text file that both the host and a command edited, if they
// edited different lines. By default such a file is a conflict. Edits to the same or to
// adjacent lines still conflict, as they do in git, and Apply then writes nothing.
//
// With Merge, List and Diff read the host's files, and show the change from each of
// those to its merged version.
func Merge() ChangeOption { return func(o *changes.Options) { o.Merge = true } }

func gather(opts []ChangeOption) (o changes.Options) {
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// List returns the changes sorted by path, with each directory before its contents.
func (c *Changes) List(opts ...ChangeOption) []Change {
	found := (*changes.Set)(c).List(gather(opts))
	list := make([]Change, len(found))
	for i, f := range found {
		list[i] = Change(f)
	}
	return list
}

// Diff writes a patch for git apply, including binary files. The patch format cannot
// express empty directories, or any mode bit but the owner's execute bit. To stop a
// long Diff, make w return an error or call [Changes.Close].
func (c *Changes) Diff(w io.Writer, opts ...ChangeOption) error {
	if err := (*changes.Set)(c).Diff(w, gather(opts)); err != nil {
		return spec.Prefix(fmt.Errorf("diff: %w", err))
	}
	return nil
}

// Apply writes the changes to the workspace on the host. If any of their paths has
// changed on the host too, and the session has not synced that, it writes nothing and returns a
// [*ConflictError]. It never follows symlinks, it strips setuid and setgid bits, and
// it replaces each file atomically. Applying the same changes again does nothing.
// Calls for the same directory run one at a time, even across processes.
//
// Apply is a transaction. After a failure the directory is unchanged, unless the
// error says "applied in part". In that case, or if the process is killed, every
// file is at its old path or its new one, and the next Apply to that directory
// finishes the interrupted work before it starts its own.
func (c *Changes) Apply(ctx context.Context, opts ...ChangeOption) error {
	err := (*changes.Set)(c).Apply(ctx, gather(opts))
	if conflict, ok := errors.AsType[*ConflictError](err); ok {
		err = conflict
	}
	if err != nil {
		return spec.Prefix(fmt.Errorf("apply: %w", err))
	}
	return nil
}

// Close frees the copy of the content, after which only List works. Without Close,
// the copy is freed by the garbage collector or when the process exits.
func (c *Changes) Close() error { return (*changes.Set)(c).Close() }

// ConflictError says why Apply wrote nothing. [Only] can apply the other paths.
// It has one field:
//
//	// Paths were changed on the host, or hold a file that was left out of the
//	// changes and is in their way.
//	Paths []string
type ConflictError = changes.ConflictError
