package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/kernel"
)

// trial is a kind of set-up that has to be shown to work, once in a process.
type trial struct {
	ownNetwork bool
	overlay    bool
	stateDir   string
}

var proven sync.Map // of trial

// prove does the real steps, since hosts differ in which one they refuse.
func (e *Engine) prove(ctx context.Context) error {
	t := trial{ownNetwork: !e.Spec.HostNetwork}
	if e.lease != nil || e.Spec.CopyOnWrite() {
		t.overlay, t.stateDir = true, e.Spec.StateDir
	}
	if _, ok := proven.Load(t); ok {
		return nil
	}
	s, err := e.prepare(ctx)
	if err != nil {
		return err
	}
	if t.overlay && s.view == nil {
		err = s.seal(ctx)
	}
	if err == nil {
		err = s.awaitSetUp(ctx)
	}
	if err != nil || s.view != nil && !e.view.Fixed() {
		_ = s.Close()
	} else {
		e.pool.Put(s) // unused, so the first command need not pay again
	}
	if err == nil {
		proven.Store(t, true)
	}
	return err
}

// explainSetUp gives a failed step its layer and remedy, where the host is to blame.
func (e *Engine) explainSetUp(err error) error {
	step, ok := errors.AsType[*client.StepError](err)
	switch {
	case !ok:
		return err
	case step.Tag == mounts.TagOverlay && (step.Errno == unix.EINVAL || step.Errno == unix.ENODEV || step.Errno == unix.EPERM):
		return &spec.UnsupportedError{
			Layer: spec.Overlay, Cause: err,
			Remedy: "load the overlay module, keep the state folder (sandbox.WithStateDir) on a local file system " +
				"such as ext4 or XFS, and leave no mount point inside the overlaid folder",
		}
	case step.Errno == unix.ENOSYS || step.Errno == unix.EPERM || step.Errno == unix.EACCES || step.Tag == mounts.TagPivotRoot:
		// Once one sandbox has worked, a refusal is about a path, not about the host.
		if _, worked := proven.Load(trial{ownNetwork: !e.Spec.HostNetwork}); !worked && e.namespaces && step.Tag != mounts.TagOpenSource {
			return lacksNamespaces(err)
		}
	}
	return fmt.Errorf("set up: %w", err)
}

// explainNamespaces does the same for a helper that did not start.
func (e *Engine) explainNamespaces(err error) error {
	for _, errno := range []unix.Errno{unix.EPERM, unix.EACCES, unix.ENOSPC, unix.EINVAL, unix.EUSERS} {
		if e.namespaces && errors.Is(err, errno) {
			return lacksNamespaces(err)
		}
	}
	return err
}

func lacksNamespaces(cause error) error {
	why, remedy := diagnose(cause)
	if why != "" {
		cause = fmt.Errorf("%s (%w)", why, cause)
	}
	return &spec.UnsupportedError{
		Layer: spec.Namespaces, Cause: cause,
		Remedy: remedy + ", or pass sandbox.Optional(sandbox.Namespaces) to confine with Landlock and seccomp alone",
	}
}

func diagnose(cause error) (why, remedy string) {
	is := func(file, value string) bool {
		data, _ := os.ReadFile("/proc/sys/" + file)
		return strings.TrimSpace(string(data)) == value
	}
	filtered, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	step, started := errors.AsType[*client.StepError](cause)
	switch {
	case !kernel.Running().AtLeast(5, 12):
		return "the kernel is too old", "use Linux 5.12 or later"
	case is("user/max_user_namespaces", "0"):
		return "user namespaces are switched off", "run `sysctl -w user.max_user_namespaces=65536`"
	case errors.Is(cause, unix.ENOSPC) || errors.Is(cause, unix.EUSERS):
		return "this user has reached a limit on namespaces", "close some sandboxes or raise the user.max_*_namespaces sysctls"
	case is("kernel/unprivileged_userns_clone", "0") && os.Geteuid() != 0:
		return "user namespaces are switched off for ordinary users", "run `sysctl -w kernel.unprivileged_userns_clone=1`"
	case is("kernel/apparmor_restrict_unprivileged_userns", "1") && os.Geteuid() != 0:
		return "AppArmor restricts user namespaces", "give this program an AppArmor profile with `userns,` (see docs/hosts.md)"
	case started && step.Tag == mounts.TagMountProc:
		return "this container hides parts of /proc, so a fresh one is refused", "start it with `--security-opt systempaths=unconfined`"
	case started && step.Tag == mounts.TagPivotRoot:
		return "the root is an initramfs or a chroot", "run from a real root file system"
	case !started && errors.Is(cause, unix.EACCES) && !runnableByAll():
		return "the helper runs this program's file again without root's rights, and its mode forbids that", "run `chmod a+x` on the program"
	case filtered != 0:
		return "a container's seccomp filter refuses new namespaces", "relax that filter (see docs/hosts.md)"
	}
	return "", "allow user namespaces on this host (see docs/hosts.md)"
}

func runnableByAll() bool {
	info, err := os.Stat(client.Self)
	return err != nil || info.Mode()&0o001 != 0
}
