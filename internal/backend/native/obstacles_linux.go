package native

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/namespaces"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

// obstacles says which calls the other layers would still refuse if the profile allowed them.
func (e *Engine) obstacles() seccomp.Obstacles {
	o := seccomp.Obstacles{Nesting: e.checkNesting(), Ping: e.checkPing, OwnPing: !e.Spec.HostNetwork}
	// The option adds only to the profiles that the library knows, and lifts no refusal by name.
	profile := e.Spec.Seccomp.Data()
	o.NotDocker = e.couldActAsDocker() && profile.Custom == nil &&
		!slices.ContainsFunc(profile.Changes, func(c spec.SyscallChange) bool {
			return !c.Allow && (c.Name == "chroot" || strings.HasPrefix(c.Name, "socket"))
		})
	switch {
	case !e.inForce.Namespaces:
		o.UserNamespace = errors.New("a command can set one up only inside the sandbox's own; run with the namespaces layer")
	case e.user.Privileged():
		o.UserNamespace = errors.New("commands that borrow the ids of root or a system account have a read-only /proc, " +
			"and cannot map ids; run as an ordinary user")
	case e.user.UID == 0 && !e.Spec.DockerCompat:
		o.UserNamespace = fmt.Errorf("root inside lacks CAP_SETFCAP, and cannot map its id; name another user with %s", spec.WithUser)
	}
	return o
}

// nests reports whether commands may mount, in namespaces of their own.
func (e *Engine) nests() bool { return e.inForce.Seccomp && e.Spec.Seccomp.Nests() }

// checkNesting says why commands must not mount, or is nil.
func (e *Engine) checkNesting() error {
	switch {
	case !e.inForce.Namespaces:
		return errors.New("mounting needs the namespaces layer")
	case e.user.Privileged():
		return errors.New("commands that borrow the ids of root or a system account must not mount; run as an ordinary user")
	case e.Spec.Landlock.MinABI > 0 && e.Spec.On(spec.Landlock):
		return errors.New("the policy's Landlock settings keep that layer's rules for files, which forbid mounting")
	case namespaces.FileCapsReachHost(&e.Spec, e.inForce):
		return fmt.Errorf("with %s, a command that can mount could leave file capabilities on the host; "+
			"run with %s and no writable grant", spec.WithDockerCompat, spec.WorkspaceCopyOnWrite)
	case namespaces.SetIDReachesRoot(&e.Spec, e.inForce):
		return fmt.Errorf("a root caller's command that can mount could leave set-id files on the host; "+
			"run as an ordinary user, or with %s and no writable grant", spec.WorkspaceCopyOnWrite)
	}
	return nil
}

// checkPing says why the kernel would refuse commands an ICMP socket, or is nil. A sandbox's own
// network allows them; see namespaces.Set.Configure.
func (e *Engine) checkPing() error {
	if !e.Spec.HostNetwork {
		return nil
	}
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ping_group_range")
	var first, last uint32
	_, err := fmt.Sscan(string(text), &first, &last)
	if group, _ := e.user.IDs.GIDs.ToHost(e.user.GID); err != nil || group < first || group > last {
		return errors.New("the host's net.ipv4.ping_group_range leaves out the commands' group")
	}
	return nil
}
