package rename

import (
	"encoding/binary"
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
)

// probe reports whether the overlay refuses to rename dir. If so, it also returns the
// directory that holds dir.
func (a *Assistant) probe(dir string) (parent *os.File, refused bool, err error) {
	name := path.Base(dir)
	reply, err := a.run(func(p *plan.Plan) {
		how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_SYMLINKS}
		p.Open("open the parent", plan.B, plan.CWD, path.Dir(dir), how)
		p.Return(plan.B)
	})
	if err != nil {
		return nil, false, unlessCallFails(err)
	}
	parent = os.NewFile(uintptr(reply.FDs[0]), "directory")
	if onOverlay(reply.FDs[0]) {
		refused, err = a.refuses(parent, name)
	}
	if !refused {
		_ = parent.Close()
		return nil, false, unlessCallFails(err)
	}
	return parent, true, nil
}

// unlessCallFails drops an error that the command's own call is about to get too.
func unlessCallFails(err error) error {
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.EACCES, unix.EPERM, unix.EROFS, unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ENOTEMPTY, unix.EEXIST:
		return nil
	}
	return err
}

// refuses asks the kernel, by renaming the directory onto one that is not empty. That
// moves nothing, and overlayfs checks for a lower directory first.
func (a *Assistant) refuses(parent *os.File, name string) (bool, error) {
	const filler = "x"
	target := stagingName(name)
	reply, err := a.run(func(p *plan.Plan) {
		at := p.File(parent)
		p.Call("mkdir", unix.SYS_MKDIRAT, at, p.String(target), plan.Int(0o700))
		p.Open("open", plan.A, at, target, confined(unix.O_PATH))
		p.Call("mkdir", unix.SYS_MKDIRAT, plan.A.Arg(), p.String(filler), plan.Int(0o700))
		try := p.Call("rename", unix.SYS_RENAMEAT2, at, p.String(name), at, p.String(target)).
			Tolerate(unix.EXDEV, unix.ENOTEMPTY, unix.EEXIST).Into(plan.B)
		// The rename succeeds if a command has just removed the filler.
		p.Call("rename", unix.SYS_RENAMEAT2, at, p.String(target), at, p.String(name), plan.Int(unix.RENAME_NOREPLACE))
		try.SkipToHere()
		p.Store(p.Output(4), plan.B.Arg())
	})
	errRemove := a.undo(func(p *plan.Plan) {
		at := p.File(parent)
		p.Open("open", plan.A, at, target, confined(unix.O_PATH))
		p.Call("rmdir", unix.SYS_UNLINKAT, plan.A.Arg(), p.String(filler), plan.Int(unix.AT_REMOVEDIR)).Tolerate(unix.ENOENT)
		p.Call("rmdir", unix.SYS_UNLINKAT, at, p.String(target), plan.Int(unix.AT_REMOVEDIR))
	})
	if err != nil {
		return false, err
	}
	return errRemove == nil && -int32(binary.NativeEndian.Uint32(reply.Output)) == int32(unix.EXDEV), errRemove
}

// copyUpDir gives a directory a counterpart in the upper layer, without its entries, and
// returns its status.
func (a *Assistant) copyUpDir(parent *os.File, name string) (st unix.Statx_t, err error) {
	reply, err := a.run(func(p *plan.Plan) {
		p.Open("open", plan.A, p.File(parent), name, confined(unix.O_PATH))
		// This changes only the ctime, and needs no permission.
		p.Call("copy up", unix.SYS_FCHOWNAT, plan.A.Arg(), p.String(""), plan.Int(-1), plan.Int(-1), plan.Int(unix.AT_EMPTY_PATH))
		addStat(p, plan.A.Arg(), "", p.Output(statSize))
	})
	if err == nil {
		_, err = binary.Decode(reply.Output, binary.NativeEndian, &st)
	}
	return st, err
}

// mayBeMerged takes the status from copyUpDir. Overlayfs gives a directory that is in
// several layers a link count of 1. Any other has that count only where the upper layer's
// file system does not count subdirectories, as Btrfs does not.
func mayBeMerged(st *unix.Statx_t) bool { return st.Nlink == 1 }
