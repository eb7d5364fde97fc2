package native

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// umask keeps the caller's, while set-up makes files with exact modes.
var umask = plan.Temp(0)

// prepare starts a sandbox, and queues the set-up that depends on no grant.
func (e *Engine) prepare(ctx context.Context) (*session, error) {
	config := client.Config{Warden: true}
	if e.namespaces {
		config = client.Config{
			Map:        e.user.ids,
			Namespaces: unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		}
		if !e.Spec.HostNetwork {
			config.Namespaces |= unix.CLONE_NEWNET
		}
		if e.cgroup == nil {
			config.Namespaces |= unix.CLONE_NEWCGROUP // else each command makes one, in its group
		}
	}
	// The helper's runtime starts while the rest is made.
	helper, err := client.Start(ctx, config)
	if err != nil {
		return nil, e.explainNamespaces(err)
	}
	s := &session{e: e, helper: helper, running: map[*process]bool{}}
	if err := s.prepare(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (e *Engine) prepareAndWait(ctx context.Context) (*session, error) {
	s, err := e.prepare(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.awaitSetUp(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (s *session) prepare(ctx context.Context) (err error) {
	e := s.e
	if e.cgroup != nil && oomExempt() {
		// A command that inherited this could not be killed for its memory.
		if err := os.WriteFile("/proc/"+strconv.Itoa(s.helper.PID())+"/oom_score_adj", []byte("0"), 0); err != nil {
			return fmt.Errorf("cgroup: %w", err)
		}
	}
	if e.needsState {
		if err := s.makeState(); err != nil {
			return fmt.Errorf("state folder: %w", err)
		}
	}
	p := new(plan.Plan)
	if !e.Spec.Disabled {
		e.user.limitPrivileges(p, e.namespaces)
	}
	if e.namespaces {
		s.tree = &mounts.Tree{Host: e.mounts, State: s.state}
		s.setUpNamespaces(p)
		// An image's mount points must be known before it is mounted.
		if e.lease == nil {
			s.asOwner(p, func() { s.tree.Root(ctx, p, e.view.Base()) })
		}
	}
	if err := s.queue(ctx, p); err != nil {
		return err
	}
	if e.cgroup != nil {
		if s.group, err = e.cgroup.Create(e.limits); err != nil {
			return fmt.Errorf("cgroup: %w", err)
		}
	}
	if e.egress && !e.namespaces {
		if s.attachment, err = e.gateway.Proxy(s.deny); err != nil {
			return fmt.Errorf("egress: %w", err)
		}
	}
	if e.view.Fixed() {
		err = s.seal(ctx)
	}
	if err == nil && e.egress && e.namespaces {
		if s.attachment, err = e.gateway.Attach(ctx, s.helper.Socket, s.deny); err != nil {
			return cmp.Or(s.awaitSetUp(ctx), fmt.Errorf("egress: %w", err))
		}
	}
	return err
}

var oomExempt = sync.OnceValue(func() bool {
	score, _ := os.ReadFile("/proc/self/oom_score_adj")
	return strings.TrimSpace(string(score)) == "-1000"
})

func (s *session) makeState() error {
	root, err := state.Open(s.e.Spec.StateDir)
	if err != nil {
		return err
	}
	if s.state, err = root.New(); err != nil {
		return err
	}
	if u := &s.e.user; u.ids.Kind == ids.Shifted {
		uid, _ := u.ids.UIDs.ToHost(u.uid)
		gid, _ := u.ids.GIDs.ToHost(u.gid)
		return os.Chown(s.state, int(uid), int(gid))
	}
	return nil
}

func (s *session) setUpNamespaces(p *plan.Plan) {
	e := s.e
	p.Call("set the host name", unix.SYS_SETHOSTNAME, p.String(e.hostname()), plan.Int(len(e.hostname())))
	if e.Spec.HostNetwork {
		return
	}
	p.Call("make a socket", unix.SYS_SOCKET, plan.Int(unix.AF_INET), plan.Int(unix.SOCK_DGRAM|unix.SOCK_CLOEXEC)).Opens(plan.A)
	configure := func(label, name string, request int, value []byte) {
		var ifreq [40]byte
		copy(ifreq[:], name)
		copy(ifreq[unix.IFNAMSIZ:], value)
		p.Call(label, unix.SYS_IOCTL, plan.A.Arg(), plan.Int(request), p.Bytes(ifreq[:]))
	}
	configure("bring loopback up", "lo", unix.SIOCSIFFLAGS, []byte{unix.IFF_UP | unix.IFF_LOOPBACK})
	if e.egress {
		// On loopback, every address of a prefix is local.
		sockaddr := func(a netip.Addr) []byte { return append([]byte{unix.AF_INET, 0, 0, 0}, a.AsSlice()...) }
		mask := netip.PrefixFrom(netip.AddrFrom4([4]byte{255, 255, 255, 255}), gateway.Range.Bits()).Masked().Addr()
		configure("give the gateway its addresses", "lo:gateway", unix.SIOCSIFADDR, sockaddr(gateway.DNSAddr))
		configure("give the gateway its addresses", "lo:gateway", unix.SIOCSIFNETMASK, sockaddr(mask))
	}
	// The setting is this network's own. It lets a server listen on port 80.
	const lowPorts = "open the low ports"
	open := p.Open(lowPorts, plan.A, plan.CWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", unix.OpenHow{Flags: unix.O_WRONLY})
	p.Write(lowPorts, plan.A.Arg(), []byte("0"))
	open.Tolerate(unix.ENOENT, unix.EACCES, unix.EROFS).SkipToHere()
}

// asOwner has the steps that build adds make files as the command's user.
func (s *session) asOwner(p *plan.Plan, build func()) {
	u := &s.e.user
	p.Call("clear the umask", unix.SYS_UMASK).Into(umask)
	if u.ids.Kind == ids.Shifted {
		p.Call("take the command's group", unix.SYS_SETFSGID, plan.Int(u.gid))
		p.Call("take the command's user", unix.SYS_SETFSUID, plan.Int(u.uid))
	}
	build()
	if u.ids.Kind == ids.Shifted {
		// Root has no number in here, but this resets the file ids to the effective ones.
		p.Call("return to the caller's user", unix.SYS_SETREUID, plan.Int(-1), plan.Int(-1))
		p.Prctl("stay undumpable", unix.PR_SET_DUMPABLE, 0)
	}
	p.Call("restore the umask", unix.SYS_UMASK, umask.Arg())
}

// bind makes a prepared sandbox ready for its first command.
func (s *session) bind(ctx context.Context) error {
	s.opened = time.Now()
	if s.view == nil {
		if err := s.seal(ctx); err != nil {
			return err
		}
	}
	e := s.e
	s.env = e.env
	if !e.namespaces {
		s.env = spec.MergeEnv(s.env, []string{"HOME=" + s.home, "TMPDIR=" + s.state + "/tmp"})
	}
	if e.egress {
		s.env = spec.MergeEnv(s.env, e.gateway.Env(s.trustFolder()), s.attachment.Env())
	}
	s.env = spec.MergeEnv(s.env, s.view.Env, e.Spec.Env)
	switch {
	case s.view.Workspace != nil:
		s.workdir = s.view.Workspace.Path
	case e.lease != nil:
		s.workdir = cmp.Or(e.lease.WorkingDir, "/")
	default:
		s.workdir = s.home
	}
	if e.Spec.CopyOnWrite() && !s.once {
		changes.AwaitFileClock(s.opened)
		s.workspace, _ = os.Stat(s.view.Workspace.Source) // without it, a swap goes unnoticed
	}
	s.watchDisk()
	return nil
}

// seal queues the grants, as they are now, and all that has to follow them.
func (s *session) seal(ctx context.Context) error {
	e := s.e
	seen, err := e.view.Look()
	if err != nil {
		return err
	}
	s.view, s.home = seen, e.user.home
	p := new(plan.Plan)
	if e.namespaces {
		if s.state == "" && slices.ContainsFunc(seen.Nodes, func(n *view.Node) bool { return n.Kind == view.Overlay }) {
			if err := s.makeState(); err != nil {
				return fmt.Errorf("state folder: %w", err)
			}
			s.tree.State = s.state
		}
		s.asOwner(p, func() {
			if e.lease != nil {
				s.tree.Root(ctx, p, seen.Nodes)
			} else {
				s.tree.Attach(ctx, p, seen.Nodes)
			}
		})
		s.tree.Seal(p)
	} else if err := s.makePrivateFolders(); err != nil {
		return fmt.Errorf("private folders: %w", err)
	}
	if e.ruleset != nil {
		e.ruleset.Enforce(p, s.rules(), s.openPorts())
	}
	return s.queue(ctx, p)
}

// queue sends a part of the set-up. If it fails, nothing after it runs.
func (s *session) queue(ctx context.Context, p *plan.Plan) error {
	p.Vital()
	request, err := s.helper.Send(ctx, wire.Run, p)
	if err != nil {
		return cmp.Or(s.awaitSetUp(ctx), err)
	}
	s.setUp = append(s.setUp, request)
	return nil
}

// awaitSetUp returns the first failure of what was queued.
func (s *session) awaitSetUp(ctx context.Context) error {
	for _, request := range s.setUp {
		if _, err := request.Wait(ctx); err != nil {
			return s.e.explainSetUp(err)
		}
	}
	return nil
}
