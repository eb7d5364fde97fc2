package rename

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
)

// directory is an open directory, with the status that it had before.
type directory struct {
	file *os.File
	was  unix.Statx_t
	// hasXattrs spares most directories the plans that read their attributes.
	hasXattrs bool
}

const (
	statSize = int(unsafe.Sizeof(unix.Statx_t{}))
	// maxXattr is the kernel's limit on a value, and on the list of names.
	maxXattr = 64 << 10
)

// confined opens a directory without following a symlink or entering a mount.
func confined(flags uint64) unix.OpenHow {
	return unix.OpenHow{Flags: flags | unix.O_DIRECTORY, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV}
}

// addStat describes an entry of dir, or dir itself for "", with the ids that commands see.
func addStat(p *plan.Plan, dir plan.Arg, name string, out plan.Arg) plan.Step {
	const flags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT
	return p.Call("stat", unix.SYS_STATX, dir, p.String(name), plan.Int(flags), plan.Int(unix.STATX_BASIC_STATS), out)
}

// stagingName returns an unused name that shows which entry it stands in for.
func stagingName(name string) string {
	suffix := ".renaming-" + strings.ToLower(rand.Text()[:8])
	return name[:min(len(name), unix.NAME_MAX-len(suffix))] + suffix
}

// locked reports whether a directory's mode keeps its owner from moving its entries, or
// from moving it to another parent.
func locked(mode uint16) bool { return mode&unix.S_IFMT == unix.S_IFDIR && mode&0o700 != 0o700 }

// open opens the directory that was describes. It unlocks a locked one, until restore.
func (a *Assistant) open(parent *os.File, name string, was unix.Statx_t) (*directory, error) {
	reply, err := a.run(func(p *plan.Plan) {
		at := p.File(parent)
		if locked(was.Mode) {
			// Only fchmodat2, of Linux 6.6, can change a directory that cannot be opened
			// without the risk of following a symlink.
			p.Open("open", plan.A, at, name, confined(unix.O_PATH))
			p.Call("chmod", unix.SYS_FCHMODAT2, plan.A.Arg(), p.String(""), unlockedMode(&was), plan.Int(unix.AT_EMPTY_PATH)).
				Tolerate(unix.ENOSYS, unix.EPERM)
		}
		p.Open("open", plan.A, at, name, confined(unix.O_RDONLY))
		if locked(was.Mode) {
			p.Call("chmod", unix.SYS_FCHMOD, plan.A.Arg(), unlockedMode(&was)).Tolerate(unix.EPERM)
		}
		p.Call("list attributes", unix.SYS_FLISTXATTR, plan.A.Arg()).Tolerate(unix.EOPNOTSUPP).Into(plan.B)
		p.Store(p.Output(4), plan.B.Arg())
		p.Return(plan.A)
	})
	if err != nil && locked(was.Mode) {
		_ = a.undo(func(p *plan.Plan) { // it fails if the directory was never unlocked
			p.Open("open", plan.A, p.File(parent), name, confined(unix.O_RDONLY))
			addModeAndTimes(p, plan.A.Arg(), &was)
		})
	}
	if err != nil {
		return nil, err
	}
	return &directory{
		file: os.NewFile(uintptr(reply.FDs[0]), "directory"), was: was,
		hasXattrs: int32(binary.NativeEndian.Uint32(reply.Output)) > 0,
	}, nil
}

func unlockedMode(st *unix.Statx_t) plan.Arg { return plan.Int(int(st.Mode&0o7777 | 0o700)) }

// addModeAndTimes gives the directory at fd the mode and times in st.
func addModeAndTimes(p *plan.Plan, fd plan.Arg, st *unix.Statx_t) {
	p.Call("chmod", unix.SYS_FCHMOD, fd, plan.Int(int(st.Mode&0o7777)))
	p.Call("set times", unix.SYS_UTIMENSAT, fd, plan.Null, plan.Struct(p, [2]timespec{timeOf(st.Atime), timeOf(st.Mtime)}))
}

// timespec is struct timespec on the 64-bit systems that have a helper.
type timespec struct{ sec, nsec int64 }

func timeOf(t unix.StatxTimestamp) timespec { return timespec{t.Sec, int64(t.Nsec)} }

// restore gives a directory its mode and times again.
func (a *Assistant) restore(d *directory) error {
	return a.undo(func(p *plan.Plan) { addModeAndTimes(p, p.File(d.file), &d.was) })
}

// names lists the directory from its start. The caller's process can do that, since only
// opening a directory needs permission.
func (d *directory) names(limit int) ([]string, error) {
	if _, err := d.file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	names, err := d.file.Readdirnames(limit + 1)
	switch {
	case len(names) > limit:
		return nil, errTooMany
	case errors.Is(err, io.EOF):
		return nil, nil
	}
	return names, err
}

// stat describes up to batchEntries entries. One that has gone has a mode of 0.
func (a *Assistant) stat(d *directory, names []string) ([]unix.Statx_t, error) {
	reply, err := a.run(func(p *plan.Plan) {
		at, out := p.File(d.file), p.Output(len(names)*statSize)
		for i, name := range names {
			addStat(p, at, name, out.Plus(uintptr(i*statSize))).Tolerate(unix.ENOENT)
		}
	})
	if err != nil {
		return nil, err
	}
	stats := make([]unix.Statx_t, len(names))
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&stats[0])), len(stats)*statSize), reply.Output)
	return stats, nil
}

// createLike makes a directory with the owner, the extended attributes and the unlocked
// mode of model.
func (a *Assistant) createLike(parent *os.File, name string, model *directory) (*directory, error) {
	reply, err := a.run(func(p *plan.Plan) {
		at := p.File(parent)
		p.Call("mkdir", unix.SYS_MKDIRAT, at, p.String(name), plan.Int(0o700))
		p.Open("open", plan.A, at, name, confined(unix.O_RDONLY))
		p.Call("chown", unix.SYS_FCHOWN, plan.A.Arg(), plan.Int(model.was.Uid), plan.Int(model.was.Gid))
		// The new directory has inherited its parent's default ACL.
		for _, acl := range []string{"system.posix_acl_access", "system.posix_acl_default"} {
			p.Call("remove an ACL", unix.SYS_FREMOVEXATTR, plan.A.Arg(), p.String(acl)).Tolerate(unix.ENODATA, unix.EOPNOTSUPP)
		}
		p.Call("chmod", unix.SYS_FCHMOD, plan.A.Arg(), unlockedMode(&model.was))
		p.Return(plan.A)
	})
	if err != nil {
		return nil, err
	}
	d := &directory{file: os.NewFile(uintptr(reply.FDs[0]), "directory"), was: model.was}
	if model.hasXattrs {
		err = a.copyXattrs(model, d)
	}
	if err != nil {
		_ = d.file.Close()
		return nil, err
	}
	return d, nil
}

func (a *Assistant) copyXattrs(from, to *directory) error {
	reply, err := a.run(func(p *plan.Plan) {
		p.Call("list attributes", unix.SYS_FLISTXATTR, p.File(from.file), p.Output(maxXattr), plan.Int(maxXattr))
	})
	if err != nil {
		return err
	}
	for name := range bytes.FieldsFuncSeq(reply.Output, func(r rune) bool { return r == 0 }) {
		err := a.do(func(p *plan.Plan) {
			key, value := p.String(string(name)), p.Bytes(make([]byte, maxXattr))
			p.Call("read an attribute", unix.SYS_FGETXATTR, p.File(from.file), key, value, plan.Int(maxXattr)).Into(plan.A)
			p.Call("set an attribute", unix.SYS_FSETXATTR, p.File(to.file), key, value, plan.A.Arg())
		})
		// A security module labels the new directory itself, and may let nobody else.
		if err != nil && !bytes.HasPrefix(name, []byte("security.")) {
			return err
		}
	}
	return nil
}
