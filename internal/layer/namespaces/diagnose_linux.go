package namespaces

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/host"
)

// Trial is a kind of set-up. Hosts differ in which step they refuse, so the only
// reliable probe is to carry the set-up out, which a process does once for each kind.
type Trial struct {
	uid        int // the caller's
	ownNetwork bool
	overlay    bool
	privileged bool   // which takes further mounts
	stateDir   string // which holds an overlay's upper directory
}

var passed sync.Map // of Trial

// Trial returns the trial that covers this set, with or without an overlay mount.
func (n *Set) Trial(overlay bool) Trial {
	t := Trial{uid: os.Geteuid(), ownNetwork: !n.Spec.HostNetwork, privileged: n.User.Privileged()}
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
	if step.Tag == client.TagUnshare && isRefusal(step) {
		return Unsupported(step)
	}
	refused := step.Errno == unix.ENOSYS || step.Errno == unix.EPERM || step.Errno == unix.EACCES || step.Tag == mounts.TagPivotRoot
	// Once one sandbox has worked, a refusal is about a path and not about the host.
	if !refused || step.Tag == mounts.TagOpenSource || n.Trial(false).Passed() {
		return nil
	}
	return Unsupported(step)
}

// DiagnoseStart turns the error of starting a helper into an UnsupportedError, if
// the host restricts namespaces. It returns any other error unchanged.
func DiagnoseStart(err error) error {
	if isRefusal(err) {
		return Unsupported(err)
	}
	return err
}

// isRefusal reports whether err is one of the ways in which a host refuses a new namespace.
func isRefusal(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.EPERM, unix.EACCES, unix.ENOSPC, unix.EINVAL, unix.EUSERS}, errno)
}

// Unsupported is the error for a set-up that the host has refused.
func Unsupported(cause error) error {
	var r refusal
	errors.As(cause, &r.errno)
	if errors.Is(cause, client.ErrForbiddenCall) {
		r = refusal{atSetUp, unix.EPERM}
	}
	if step, ok := errors.AsType[*client.StepError](cause); ok {
		switch step.Tag {
		case client.TagUnshare:
			r.at = atStart
		case mounts.TagMountProc:
			r.at = atProc
		case mounts.TagPivotRoot:
			r.at = atPivot
		default:
			r.at = atSetUp
		}
	}
	why, remedy := diagnose(host.Observe(), r)
	if why != "" {
		cause = fmt.Errorf("%s (%w)", why, cause)
	}
	return &spec.UnsupportedError{
		Layer: spec.Namespaces, Cause: cause,
		Remedy: fmt.Sprintf("%s, or pass %s to confine with Landlock and seccomp alone", remedy, spec.Optional(spec.Namespaces)),
	}
}
