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

// Changes is what commands did to a copy-on-write workspace, fixed at the
// moment of a session's Changes call. It holds its own copy of the content, so
// it outlasts later commands and the session. It is safe for concurrent use.
//
// List, Diff and Apply take the same options. Give them the same ones, and what
// you review is what lands.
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

// Change is what happened to one file, link or folder.
type Change struct {
	Path    string      `json:"path"` // relative to the workspace; any bytes but NUL
	Kind    ChangeKind  `json:"kind"`
	Mode    fs.FileMode `json:"mode"`     // 0 when Deleted
	OldMode fs.FileMode `json:"old_mode"` // 0 when Added
	Size    int64       `json:"size"`     // of the new content
}

// ChangeOption chooses among changes.
type ChangeOption func(*changes.Options)

// IncludeGit takes in whatever lies in a .git, at any depth. By default that
// is left out, since the host's git runs what it finds there. Diff never has it.
func IncludeGit() ChangeOption { return func(o *changes.Options) { o.Git = true } }

// IncludeHidden takes in paths that the sandbox hid from its commands. By
// default they are left out.
func IncludeHidden() ChangeOption { return func(o *changes.Options) { o.Hidden = true } }

// SkipIgnored leaves out untracked files that the workspace's .gitignore files
// and .git/info/exclude name, as the sandbox left those. By default they are in.
func SkipIgnored() ChangeOption { return func(o *changes.Options) { o.SkipIgnored = true } }

// Only keeps to these relative paths and what lies beneath them, with the new
// folders that they need. The default is the whole workspace. An empty or
// absolute path, or one that leads out, is an error in Diff and Apply.
func Only(paths ...string) ChangeOption {
	return func(o *changes.Options) { o.Only = append(append([]string{}, o.Only...), paths...) }
}

// Into makes Apply write to dir, a copy of the workspace as it first was. The
// default is the workspace's host folder, which one from an image lacks. An
// empty dir is an error in Apply.
func Into(dir string) ChangeOption { return func(o *changes.Options) { o.Into = &dir } }

func gather(opts []ChangeOption) (o changes.Options) {
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// List returns the changes by path, each folder before what it holds.
func (c *Changes) List(opts ...ChangeOption) []Change {
	found := (*changes.Set)(c).List(gather(opts))
	list := make([]Change, len(found))
	for i, f := range found {
		list[i] = Change(f)
	}
	return list
}

// Diff writes a patch that git apply takes, binary files included. A patch has
// no empty folders, and of a mode only the owner's execute bit. To stop a long
// Diff, make w fail or call [Changes.Close].
func (c *Changes) Diff(w io.Writer, opts ...ChangeOption) error {
	if err := (*changes.Set)(c).Diff(w, gather(opts)); err != nil {
		return spec.Prefix(fmt.Errorf("diff: %w", err))
	}
	return nil
}

// Apply makes the changes in the host's folder. If the host has changed any of
// their paths since the session opened, it writes nothing and returns a
// [*ConflictError]. It follows no link, strips set-id bits, and puts each file
// in place whole. Applying the same changes again does nothing. Applies to one
// folder take turns, in any number of processes.
//
// Apply is a transaction. After a failure the folder is as it was, unless the
// error says "applied in part". In that case, or if the process is killed, every
// file is at its old path or its new one, and the next Apply to that folder
// finishes the work before it starts its own.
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

// Close frees the copy of the content at once, after which only List works.
// Without it, the garbage collector or the end of the process does so.
func (c *Changes) Close() error { return (*changes.Set)(c).Close() }

// ConflictError says why Apply wrote nothing. [Only] can apply the other paths.
// It has one field:
//
//	// Paths were changed on the host, or hold a file that was left out of the
//	// changes and is in their way.
//	Paths []string
type ConflictError = changes.ConflictError
