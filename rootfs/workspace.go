package rootfs

import (
	"fmt"
	"path"

	"github.com/sandbox/sandbox/internal/spec"
)

// WorkspaceOption is a setting of sandbox.WithWorkspace.
type WorkspaceOption func(*spec.Workspace) error

// At sets where the command sees the workspace. The default is its host path,
// or /workspace with an image or a microVM.
func At(dir string) WorkspaceOption {
	return func(w *spec.Workspace) error {
		if !path.IsAbs(dir) || path.Clean(dir) == "/" {
			return fmt.Errorf("%s(%q): want an absolute path below /", spec.WorkspaceAt, dir)
		}
		w.At = path.Clean(dir)
		return spec.CheckText("path", dir)
	}
}

// CopyOnWrite keeps the command's writes out of the host directory. A session's
// Changes method lists them, and can apply them. By default writes go straight to
// the host. They still do beneath a path in the workspace that is granted with
// sandbox.WithReadWrite. Where Landlock confines commands without namespaces, it
// means [Copy].
func CopyOnWrite() WorkspaceOption {
	return func(w *spec.Workspace) error {
		w.CopyOnWrite = true
		return nil
	}
}

// Copy is like [CopyOnWrite], but gives each session a private copy of the workspace
// in the state directory, made with reflinks where the file system has them. It needs
// no namespaces, so it works on every system, and with sandbox.Disabled. Opening a
// session takes as long as the copy does. By default nothing is copied.
//
// Without namespaces, commands work at the copy's own path, which is the session's
// Workdir. Only Landlock then keeps them from the original.
func Copy() WorkspaceOption {
	return func(w *spec.Workspace) error {
		w.CopyOnWrite, w.Copy = true, true
		return nil
	}
}

// WritableGit lets the command write to the workspace's .git. The command can then
// plant hooks or settings that git on the host will run. By default .git is
// read-only, except in a copy-on-write workspace.
func WritableGit() WorkspaceOption {
	return func(w *spec.Workspace) error {
		w.WritableGit = true
		return nil
	}
}

// Commits lets git write inside the sandbox, and brings back only the repository's
// objects, refs, HEAD, index and logs. They are checked first, and never replace a ref
// that the host has moved. Hooks and configuration never come back.
//
// With [CopyOnWrite] they land at [Changes.Apply]. Otherwise they land when each command
// ends, and a failure is an error of that command which says where they are kept. By
// default .git is read-only, or its changes are left out of Apply.
//
// It needs a repository at the top of the workspace. Commands cannot add a
// submodule, and commits made in one do not come back. Reftable is not supported.
func Commits() WorkspaceOption {
	return func(w *spec.Workspace) error {
		w.Commits = true
		return nil
	}
}

// InImage says that the workspace is a directory of the image, not of the host.
// It is copy-on-write.
func InImage() WorkspaceOption {
	return func(w *spec.Workspace) error {
		w.InImage = true
		return nil
	}
}
