package rename

import (
	"encoding/binary"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
)

// file is an entry that is not a directory.
type file struct {
	path string
	was  unix.Statx_t
}

type fileID struct {
	major, minor uint32
	inode        uint64
}

func idOf(st *unix.Statx_t) fileID { return fileID{st.Dev_major, st.Dev_minor, st.Ino} }

// copyUpFiles copies files of d to the upper layer, where they stay under their names.
func (r *rebuilder) copyUpFiles(d *directory, files []file) error {
	var batch, links []file
	var size uint64
	for _, f := range files {
		if f.was.Nlink > 1 {
			if _, seen := r.copied[idOf(&f.was)]; seen {
				links = append(links, f)
				continue
			}
			r.copied[idOf(&f.was)] = f.path
		}
		batch, size = append(batch, f), size+f.was.Blocks*512
		if size >= batchBytes {
			if err := r.touch(d, batch...); err != nil {
				return err
			}
			batch, size = nil, 0
		}
	}
	if err := r.touch(d, batch...); err != nil {
		return err
	}
	for _, f := range links {
		if r.wanted() && r.relink(d, f, r.copied[idOf(&f.was)]) {
			continue
		}
		if err := r.touch(d, f); err != nil {
			return err
		}
	}
	return nil
}

// touch copies files up by setting the access time that they already have. Only a file's
// owner may do that, so another user's file is copied when it is moved.
func (r *rebuilder) touch(d *directory, files ...file) error {
	if len(files) == 0 {
		return nil
	}
	if !r.wanted() {
		return errAbandoned
	}
	return r.do(func(p *plan.Plan) {
		at := p.File(d.file)
		for _, f := range files {
			times := plan.Struct(p, [2]timespec{timeOf(f.was.Atime), {nsec: unix.UTIME_OMIT}})
			p.Call("copy up", unix.SYS_UTIMENSAT, at, p.String(path.Base(f.path)), times, plan.Int(unix.AT_SYMLINK_NOFOLLOW)).
				Tolerate(unix.ENOENT, unix.EPERM)
		}
	})
}

// relink makes f a hard link to first again, after copying first up has parted the two.
// It reports whether they are now one file. It leaves f alone if a command has changed
// either of them.
func (r *rebuilder) relink(d *directory, f file, first string) bool {
	name := path.Base(f.path)
	openFirst := func(p *plan.Plan) plan.Arg {
		p.Open("open", plan.A, p.File(r.parent), path.Dir(first), confined(unix.O_PATH))
		return plan.A.Arg()
	}
	reply, err := r.run(func(p *plan.Plan) {
		out := p.Output(2 * statSize)
		addStat(p, openFirst(p), path.Base(first), out)
		addStat(p, p.File(d.file), name, out.Plus(uintptr(statSize)))
	})
	var now struct{ First, Own unix.Statx_t }
	if err == nil {
		_, err = binary.Decode(reply.Output, binary.NativeEndian, &now)
	}
	switch {
	case err != nil:
		return false
	case idOf(&now.First) == idOf(&now.Own):
		return true
	case idOf(&now.Own) != idOf(&f.was) || !alike(&now.Own, &f.was) || !alike(&now.First, &f.was):
		return false
	}
	link := stagingName(name)
	err = r.do(func(p *plan.Plan) {
		at := p.File(d.file)
		p.Call("link", unix.SYS_LINKAT, openFirst(p), p.String(path.Base(first)), at, p.String(link))
		p.Call("rename", unix.SYS_RENAMEAT2, at, p.String(link), at, p.String(name))
	})
	if err != nil {
		_ = r.undo(func(p *plan.Plan) { p.Call("unlink", unix.SYS_UNLINKAT, p.File(d.file), p.String(link)) })
	}
	return err == nil
}

func alike(a, b *unix.Statx_t) bool {
	return a.Mode == b.Mode && a.Uid == b.Uid && a.Gid == b.Gid && a.Size == b.Size && a.Mtime == b.Mtime
}
