package namespaces

import (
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

// Trial is a kind of set-up. Hosts differ in which step they refuse, so the only
// reliable probe is to carry the set-up out, which a process does once for each kind.
type Trial struct {
	ownNetwork bool
	overlay    bool
	stateDir   string // which holds an overlay's upper directory
}

var passed sync.Map // of Trial

// Trial returns the trial that covers this set, with or without an overlay mount.
func (n *Set) Trial(overlay bool) Trial {
	t := Trial{ownNetwork: !n.Spec.HostNetwork}
	if overlay {
		t.overlay, t.stateDir = true, n.Spec.StateDir
	}
	return t
}

// Passed reports whether Pass has been called for this kind of set-up.
func (t Trial) Passed() bool {
	_, ok := passed.Load(t)
	return ok
}

// Pass records that this kind of set-up works on this host.
func (t Trial) Pass() { passed.Store(t, true) }

// DiagnoseStep returns an UnsupportedError if a step failed because the host
// restricts namespaces, and otherwise nil.
func (n *Set) DiagnoseStep(step *client.StepError) error {
	refused := step.Errno == unix.ENOSYS || step.Errno == unix.EPERM || step.Errno == unix.EACCES || step.Tag == mounts.TagPivotRoot
	// Once one sandbox has worked, a refusal is about a path and not about the host.
	if !refused || step.Tag == mounts.TagOpenSource || n.Trial(false).Passed() {
		return nil
	}
	return unsupported(step)
}

// DiagnoseStart turns the error of starting a helper into an UnsupportedError, if
// the host restricts namespaces. It returns any other error unchanged.
func DiagnoseStart(err error) error {
	for _, errno := range []unix.Errno{unix.EPERM, unix.EACCES, unix.ENOSPC, unix.EINVAL, unix.EUSERS} {
		if errors.Is(err, errno) {
			return unsupported(err)
		}
	}
	return err
}

func unsupported(cause error) error {
	why, remedy := diagnose(cause)
	if why != "" {
		cause = fmt.Errorf("%s (%w)", why, cause)
	}
	return &spec.UnsupportedError{
		Layer: spec.Namespaces, Cause: cause,
		Remedy: fmt.Sprintf("%s, or pass %s to confine with Landlock and seccomp alone", remedy, spec.Optional(spec.Namespaces)),
	}
}

// diagnose looks for the host's setting that explains a refusal.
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
