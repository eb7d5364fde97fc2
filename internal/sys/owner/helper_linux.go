package owner

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// setBatch keeps a plan far below the size that a helper takes.
const setBatch = 512

type helper struct {
	*client.Helper
	m ids.Map
}

func startHelper(m ids.Map) (*helper, error) {
	h, err := client.Start(context.Background(), client.Config{Namespaces: unix.CLONE_NEWUSER, Map: m})
	if err != nil {
		return nil, err
	}
	return &helper{h, m}, nil
}

// run has build make a plan that uses the helper's copy of fd, and runs it. None of the
// calls can block, so it needs no context.
func (h *helper) run(fd int, build func(p *plan.Plan, fd plan.Arg)) (client.Reply, error) {
	var dup int
	var err error
	if fd == unix.AT_FDCWD {
		dup, err = unix.Open(".", unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil { // only absolute paths can work
			dup, err = unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
		}
	} else {
		dup, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		return client.Reply{}, err
	}
	var p plan.Plan
	build(&p, p.Give(os.NewFile(uintptr(dup), "directory")))
	return h.Run(context.Background(), &p)
}

func (h *helper) open(dir int, name string, flags int) (int, error) {
	reply, err := h.run(dir, func(p *plan.Plan, dir plan.Arg) {
		p.Call("open", unix.SYS_OPENAT, dir, p.String(name), plan.Int(flags)).Opens(plan.A)
		p.Return(plan.A)
	})
	if err != nil {
		return -1, err
	}
	if len(reply.FDs) == 0 {
		return -1, unix.EMFILE
	}
	return reply.FDs[0], nil
}

func (h *helper) getxattr(fd int, attr string, value []byte) error {
	reply, err := h.run(fd, func(p *plan.Plan, fd plan.Arg) {
		p.Call("read "+attr, unix.SYS_FGETXATTR, fd, p.String(attr), p.Output(len(value)), plan.Int(len(value)))
	})
	copy(value, reply.Output)
	return err
}

func (h *helper) setxattr(fd int, attr string, value []byte) error {
	_, err := h.run(fd, func(p *plan.Plan, fd plan.Arg) {
		p.Call("set "+attr, unix.SYS_FSETXATTR, fd, p.String(attr), p.Bytes(value), plan.Int(len(value)), plan.Int(0))
	})
	return err
}

func (h *helper) set(dir int, attrs []Attr) error {
	for batch := range slices.Chunk(attrs, setBatch) {
		_, err := h.run(dir, func(p *plan.Plan, dir plan.Arg) {
			for _, at := range batch {
				uid, okUID := h.m.UIDs.ToInside(at.UID)
				gid, okGID := h.m.GIDs.ToInside(at.GID)
				if !okUID || !okGID {
					p.Fail(fmt.Errorf("owner %d:%d of %q is not mapped", at.UID, at.GID, at.Name))
				}
				name, label := p.String(at.Name), "set the owner and mode of "+strconv.Quote(at.Name)
				p.Call(label, unix.SYS_FCHOWNAT, dir, name, plan.Int(uid), plan.Int(gid), plan.Int(unix.AT_SYMLINK_NOFOLLOW))
				if !at.Link {
					p.Call(label, unix.SYS_FCHMODAT, dir, name, plan.Int(at.Mode))
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sizedXattr is like getxattr, and also returns the value's size.
func (h *helper) sizedXattr(fd int, attr string, value []byte) (int, error) {
	const sizeLen = 4
	reply, err := h.run(fd, func(p *plan.Plan, fd plan.Arg) {
		out := p.Output(sizeLen + len(value))
		p.Call("read "+attr, unix.SYS_FGETXATTR, fd, p.String(attr), out.Plus(sizeLen), plan.Int(len(value))).Into(plan.A)
		p.Store(out, plan.A.Arg())
	})
	if err != nil {
		return 0, err
	}
	copy(value, reply.Output[sizeLen:])
	return int(binary.NativeEndian.Uint32(reply.Output)), nil
}

func (h *helper) link(dir int, from, to string) error {
	_, err := h.run(dir, func(p *plan.Plan, dir plan.Arg) {
		p.Call("link", unix.SYS_LINKAT, dir, p.String(from), dir, p.String(to))
	})
	return err
}

func (h *helper) rename(from, to string) error {
	_, err := h.run(unix.AT_FDCWD, func(p *plan.Plan, dir plan.Arg) {
		p.Call("rename", unix.SYS_RENAMEAT2, dir, p.String(from), dir, p.String(to))
	})
	return err
}
