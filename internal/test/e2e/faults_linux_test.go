package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// breakStep makes step n fail, counting through all the plans sent from now on. The
// returned function gives that step's label, or "" if there were fewer steps.
func breakStep(n int) (label func() string) {
	var mu sync.Mutex
	var broken string
	sabotage := func(p *plan.Plan) {
		mu.Lock()
		defer mu.Unlock()
		names := p.Names()
		if n >= 0 && n < len(names) {
			broken = names[n].Label
			p.Break(n)
		}
		n -= len(names)
	}
	client.Sabotage.Store(&sabotage)
	return func() string {
		client.Sabotage.Store(nil)
		mu.Lock()
		defer mu.Unlock()
		return broken
	}
}

func TestFaultAtEveryStep(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	out := t.TempDir()
	work := makeTree(t, map[string]string{".env": "", ".git/config": "", "a/b/hidden/": ""})
	common := options{
		sandbox.WithReadWrite(out), sandbox.WithCgroup(cgroup.Job), sandbox.Optional(sandbox.Cgroup, sandbox.Egress),
		sandbox.WithEgressPolicy(egress.Policy{Allow: []string{"a.test"}}),
	}
	for name, opts := range map[string]options{
		"default":       {sandbox.WithWorkspace(work), sandbox.WithHidden(work + "/a/b/hidden")},
		"copy-on-write": {sandbox.WithWorkspace(work, rootfs.CopyOnWrite())},
		"no namespaces": {sandbox.WithWorkspace(work), sandbox.Without(sandbox.Namespaces)},
	} {
		t.Run(name, func(t *testing.T) {
			sb := newSandbox(t, slices.Concat(common, opts)...)
			cmd := sandbox.Command("/bin/mkdir", out+"/ran")
			runCmd(t, sb, sandbox.Command("true")) // uses up the sandbox that New prepared
			failures := 0
			for n := 0; ; n++ {
				_ = os.Remove(out + "/ran")
				done := breakStep(n)
				_, err := sb.Run(t.Context(), cmd)
				label := done()
				_, missing := os.Stat(out + "/ran")
				switch {
				case label == "":
					t.Logf("%d of %d steps made to fail", failures, n)
					if err != nil || missing != nil || failures < 20 {
						t.Errorf("with no fault: %v, %v", err, missing)
					}
					return
				case err == nil && label == "empty the bounding set":
					// This step drops a capability beyond the kernel's last one, so the helper never
					// reaches it.
				case err == nil || missing == nil:
					t.Errorf("step %d, %q: the command ran (%v)", n, label, err)
				case !errors.Is(err, syscall.ENOSYS) || !strings.Contains(err.Error(), strings.TrimSuffix(label, "ute")):
					t.Errorf("step %d, %q: %v", n, label, err)
				default:
					failures++
				}
			}
		})
	}
}

func openDescriptors() int {
	fds, _ := os.ReadDir("/proc/self/fd")
	return len(fds)
}

func init() {
	roles["exhaust descriptors"] = func(args []string) error {
		debug.SetGCPercent(-1)
		sb, err := sandbox.New(sandbox.WithWorkspace(args[0], rootfs.CopyOnWrite()), sandbox.WithStateDir(args[1]))
		if err == nil {
			err = echo(sb, 0)
		}
		if err != nil {
			return err
		}
		time.Sleep(time.Second)
		before, refusals := openDescriptors(), 0
		for free := 0; ; free++ {
			release := hogDescriptors(free)
			err := echo(sb, free)
			time.Sleep(50 * time.Millisecond)
			release()
			if err == nil {
				break
			}
			refusals++
			if !errors.Is(err, syscall.EMFILE) {
				return fmt.Errorf("with %d free: %w", free, err)
			}
		}
		if err := sb.Close(); err != nil || refusals < 5 {
			return errors.Join(err, fmt.Errorf("%d refusals", refusals))
		}
		time.Sleep(time.Second)
		if left, _ := os.ReadDir(args[1]); len(left) > 0 || openDescriptors() > before {
			return fmt.Errorf("%d descriptors, from %d; left %v", openDescriptors(), before, left)
		}
		return nil
	}
	// These two roles run in their own user and mount namespaces, so they may set those
	// namespaces' limits.
	roles["exhaust namespaces"] = func([]string) error {
		if err := os.WriteFile("/proc/sys/user/max_pid_namespaces", []byte("3"), 0); err != nil {
			return err
		}
		sb, err := sandbox.New()
		if err != nil {
			return err
		}
		defer sb.Close()
		var last *sandbox.Session
		for range 3 {
			last, err = sb.Open(context.Background())
			if err != nil {
				return err
			}
		}
		if err := echo(sb, 1); err == nil || !strings.Contains(err.Error(), "limit on namespaces") {
			return errors.Join(errors.New("a fourth sandbox"), err)
		}
		_ = last.Close()
		// The kernel frees a namespace a moment after its last use.
		for try := 0; ; try++ {
			if err := echo(sb, 2); err == nil || try == 600 {
				return err
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
	roles["exhaust disk"] = func(args []string) error {
		if err := unix.Mount("tmpfs", args[1], "tmpfs", 0, "size=1m,nr_inodes=40"); err != nil {
			return err
		}
		sb, err := sandbox.New(sandbox.WithWorkspace(args[0], rootfs.CopyOnWrite()), sandbox.WithStateDir(args[1]))
		if err != nil {
			return err
		}
		defer sb.Close()
		s, err := sb.Open(context.Background())
		if err != nil {
			return err
		}
		res, err := s.Run(context.Background(), sandbox.Shell(`head -c 2M /dev/zero >big; for i in $(seq 100); do touch $i || exit; done`))
		if err != nil || !strings.Contains(string(res.Stderr), "No space") {
			return errors.Join(fmt.Errorf("filling the disk: %+v", res), err)
		}
		if err := echo(sb, 1); !errors.Is(err, syscall.ENOSPC) {
			return errors.Join(errors.New("a sandbox on a full disk"), err)
		}
		return errors.Join(s.Close(), echo(sb, 2))
	}
}

// hogDescriptors opens descriptors until only free are left for this process. It
// does not lower the limit, which children inherit, below what they need.
func hogDescriptors(free int) (release func()) {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	limit.Cur = 256
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
	var held []int
	for {
		fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			break
		}
		held = append(held, fd)
	}
	closeAll := func(fds []int) {
		for _, fd := range fds {
			_ = unix.Close(fd)
		}
	}
	closeAll(held[:free])
	return func() { closeAll(held[free:]) }
}

func TestExhaustion(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	newSandbox(t, sandbox.WithWorkspace(t.TempDir(), rootfs.CopyOnWrite()))
	for _, what := range []string{"descriptors", "namespaces", "disk"} {
		t.Run(what, func(t *testing.T) {
			cmd := roleOnHost("exhaust "+what, t.TempDir(), t.TempDir())
			if what != "descriptors" {
				cmd.SysProcAttr = &syscall.SysProcAttr{
					Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
					UidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Geteuid(), Size: 1}},
					GidMappings: []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Getegid(), Size: 1}},
					AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_RESOURCE},
				}
			}
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
}
