package sandbox

import (
	"context"
	"io/fs"
	"syscall"

	"github.com/sandbox/sandbox/internal/sys/filetree"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// CopyIn copies the host's file or directory src to dst inside the sandbox,
// overwriting files that are already there. Symlinks beneath src are copied as
// symlinks and never followed. Any other special file is an error. All of src is
// copied, including paths that the policy hides. A leading "~/" means the caller's
// home directory in src, and the sandbox's in dst.
//
// Holes in files stay holes. Directories may be nested 512 deep.
func (s *Session) CopyIn(ctx context.Context, src, dst string) error {
	if err := pathname.ExpandHome(&src); err != nil {
		return prefix(err)
	}
	return s.fileCall(ctx, "copy", dst, func(ctx context.Context, dst string) error {
		return s.backend.WriteTree(ctx, dst, filetree.Read(ctx, src, filetree.In))
	})
}

// CopyOut copies the file or directory src inside the sandbox to dst on the host, whose
// parents it creates. A leading "~/" means the sandbox's home directory in src, and the
// caller's in dst. A file that a command could not read is an error.
//
// The copy belongs to the caller. It keeps permission bits, modification times, holes, hard
// links and symlinks. It leaves out set-id bits, FIFOs, sockets and devices. A masked file
// comes out as a command sees it, but never replaces a file.
//
// Nothing is written outside dst. A symlink in the place of a directory is an error, and so
// is one at dst itself, unless dst ends in a slash. Files and other symlinks that are there
// already are replaced, each only once its copy is whole. After an error, the files that were
// copied until then stay. src may have 5,000,000 paths, nested 512 deep.
//
// Commands chose the symlinks' targets, which can be any path on the host. So read the copy
// through [os.OpenRoot].
func (s *Session) CopyOut(ctx context.Context, src, dst string) error {
	if err := pathname.ExpandHome(&dst); err != nil {
		return prefix(err)
	}
	if src == "" || dst == "" {
		return prefix(&fs.PathError{Op: "copy", Path: `""`, Err: syscall.EINVAL})
	}
	return s.fileCall(ctx, "copy", src, func(ctx context.Context, src string) error {
		return filetree.Write(ctx, dst, func(visit filetree.Visit) error { return s.backend.ReadTree(ctx, src, visit) })
	})
}
