package setid

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Sandbox is what an Assistant needs of the sandbox that it serves.
type Sandbox struct {
	Helper *client.Helper
	IDs    ids.Map
	// Become adds the steps by which a child of the helper takes some ids and capabilities.
	Become func(p *plan.Plan, uid, gid uint32, groups []uint32, caps uint64)
	// Hold keeps the sandbox's processes from being paused, until release.
	Hold func(context.Context) (release func(), err error)
	// Own lists the mount points whose files never appear on the host as they are.
	Own []string
}

// Assistant makes the calls of one sandbox's commands.
type Assistant struct {
	sandbox Sandbox
	own     func() map[uint64]bool // by mount id
}

// errOnHost is for a call that has to stay refused.
var errOnHost = errors.New("the file is the host's")

// New returns the assistant of a sandbox. Call it after the last mount and before the first
// command, which could make a path lead to another mount.
func New(ctx context.Context, s Sandbox) (*Assistant, error) {
	size := binary.Size(unix.Statx_t{})
	p := new(plan.Plan)
	out := p.Output(size * len(s.Own))
	for i, name := range s.Own {
		p.Call("identify the mount at "+name, unix.SYS_STATX, plan.CWD, p.String(name), plan.Int(unix.AT_SYMLINK_NOFOLLOW),
			plan.Int(unix.STATX_MNT_ID), out.Plus(uintptr(size*i))).Tolerate(unix.ENOENT, unix.ENOTDIR, unix.EACCES)
	}
	request, err := s.Helper.Send(ctx, wire.Run, p)
	if err != nil {
		return nil, err
	}
	return &Assistant{sandbox: s, own: sync.OnceValue(func() map[uint64]bool {
		own, found := map[uint64]bool{}, make([]unix.Statx_t, len(s.Own))
		reply, err := request.Wait(context.Background())
		if err != nil {
			return nil
		}
		_, _ = binary.Decode(reply.Output, binary.NativeEndian, found) // a failure leaves them without a mask
		for _, st := range found {
			if st.Mask&unix.STATX_MNT_ID != 0 && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
				own[st.Mnt_id] = true
			}
		}
		return own
	})}, nil
}

// owns reports whether a descriptor lies on one of the sandbox's own mounts. No file can move
// from one of those to another mount.
func (a *Assistant) owns(fd int) bool {
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID, &st)
	return err == nil && st.Mask&unix.STATX_MNT_ID != 0 && a.own()[st.Mnt_id]
}

// Make is a seccomp.Sink.SetID.
func (a *Assistant) Make(c seccomp.Call) (result seccomp.Opened, made bool) {
	release, err := a.sandbox.Hold(context.Background())
	if err != nil {
		return result, false
	}
	defer release()
	t := &thread{Call: c, Assistant: a}
	defer t.close()
	result.FD = -1
	if err = t.identify(); err == nil {
		err = t.call(&result)
	}
	result.Errno = errnoOf(err)
	return result, err == nil || result.Errno != 0
}

// errnoOf returns the errno of a failed step or call, or 0.
func errnoOf(err error) unix.Errno {
	if step, ok := errors.AsType[*client.StepError](err); ok {
		return step.Errno
	}
	errno, _ := errors.AsType[unix.Errno](err)
	return errno
}
