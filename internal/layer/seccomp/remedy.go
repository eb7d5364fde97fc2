package seccomp

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

// Obstacles say what would still stop a command once the profile allowed its call. A denial then
// gives that cause, and no advice. They change no verdict, and nil means that nothing would.
type Obstacles struct {
	// UserNamespace is for making a user namespace and mapping an id in it.
	UserNamespace error
	// Nesting is for mounting in such a namespace.
	Nesting error
	// Ping is for ICMP sockets. It is called only when one is refused.
	Ping func() error
	// NotDocker says that WithDockerCompat would let root call chroot, and OwnPing that it would
	// also let commands ping.
	NotDocker, OwnPing bool
}

const (
	cloneNewMounts = 0x20000
	uffdUserOnly   = 1

	capChown     = 0
	capSysChroot = 18
	capNetAdmin  = 12
	capNetRaw    = 13
	capSysAdmin  = 21
)

// hostCapabilities lists the calls that need a capability in the host's user namespace.
var hostCapabilities = map[string]string{
	"CAP_DAC_READ_SEARCH": "open_by_handle_at",
	"CAP_SYS_ADMIN":       "swapoff swapon",
	"CAP_SYS_BOOT":        "kexec_file_load kexec_load reboot",
	"CAP_SYS_MODULE":      "delete_module finit_module init_module",
	"CAP_SYS_PACCT":       "acct",
	"CAP_SYS_RAWIO":       "ioperm iopl",
	"CAP_SYS_TIME":        "clock_settime settimeofday",
	"CAP_SYS_TTY_CONFIG":  "vhangup",
}

// refusedCall is a call that the profile has refused.
type refusedCall struct {
	name string
	args *[6]uint64
	// holds reports whether the thread has a capability, as it can in a user namespace of its own.
	holds func(capability uint) bool
}

// curedByDockerCompat reports whether that option would let the call succeed.
func (o Obstacles) curedByDockerCompat(c refusedCall) bool {
	if !o.NotDocker || c.holds(capSysAdmin) { // which is a thread in a user namespace of its own
		return false
	}
	isRoot := c.holds(capChown)
	if c.name != "socket" {
		return c.name == "chroot" && isRoot
	}
	isPing := !slices.ContainsFunc(pings(), func(test cond) bool { return !test.holds(c.args) })
	return isPing && o.OwnPing && (isRoot || masked(1, sockTypeMask, sockDgram).holds(c.args))
}

// remedy returns all that the profile has to allow for the call to be of use, separated by
// commas. If the call would still fail, it returns the cause instead.
func (o Obstacles) remedy(c refusedCall) (names string, cause error) {
	for capability, calls := range hostCapabilities {
		if among(c.name, calls) {
			return "", fmt.Errorf("it needs %s on the host, which no command has", capability)
		}
	}
	if setting := closedBy(c); setting != "" {
		return "", fmt.Errorf("the host's %s keeps it from ordinary users", setting)
	}
	clones := c.name == "clone" || c.name == "unshare"
	switch {
	case c.name == "socket":
		return o.socketRemedy(c)
	case clones && c.args[0]&cloneNamespaces == 0:
		return c.name, nil
	case among(c.name, namespaceCalls), among(c.name, mountCalls):
		return o.namespaceRemedy(c, clones)
	}
	return withCompanions(c.name), nil
}

func (o Obstacles) namespaceRemedy(c refusedCall, clones bool) (string, error) {
	newUser := clones && c.args[0]&cloneNewUser != 0
	switch {
	case !c.holds(capSysAdmin) && c.name == "chroot" && c.holds(capSysChroot):
		return c.name, nil
	case !newUser && !c.holds(capSysAdmin) && c.name == "chroot":
		return "", lacks("CAP_SYS_CHROOT")
	case !newUser && !c.holds(capSysAdmin):
		return "", lacks("CAP_SYS_ADMIN")
	case newUser && o.UserNamespace != nil:
		return "", o.UserNamespace
	case among(c.name, mountCalls), clones && c.args[0]&cloneNewMounts != 0:
		return spec.Nesting, o.Nesting
	}
	return withCompanions(c.name), nil
}

func (o Obstacles) socketRemedy(c refusedCall) (string, error) {
	name := socketName(c.args)
	rawInet := is(0, afInet, afInet6).holds(c.args) && masked(1, sockTypeMask, sockRaw, sockPacket).holds(c.args)
	switch {
	case (rawInet || is(0, afPacket, afXDP).holds(c.args)) && !c.holds(capNetRaw):
		return "", lacks("CAP_NET_RAW")
	case is(0, afKey).holds(c.args) && !c.holds(capNetAdmin):
		return "", lacks("CAP_NET_ADMIN")
	case rawInet:
		return socketPrefix + "inet", nil
	case is(0, afVsock).holds(c.args):
		return "", errors.New("it would reach the host's hypervisor or its guests")
	case name == "":
		return "", errors.New("the kernel has no such socket")
	case name == pingSockets && o.Ping != nil:
		return name, o.Ping()
	}
	return name, nil
}

func lacks(capability string) error {
	return fmt.Errorf("it needs %s, which a command has only in a user namespace of its own, as under `unshare -r`", capability)
}

// closedBy returns the sysctl by which this host keeps a call from unprivileged processes, or "".
func closedBy(c refusedCall) string {
	above := func(name string, most int) string {
		if value, ok := sysctl(name); ok && value > most {
			return name
		}
		return ""
	}
	off := func(name string) string {
		if value, ok := sysctl(name); ok && value == 0 {
			return name
		}
		return ""
	}
	switch {
	case c.name == "bpf":
		return above("kernel.unprivileged_bpf_disabled", 0)
	case c.name == "syslog":
		return above("kernel.dmesg_restrict", 0)
	case c.name == "perf_event_open":
		return above("kernel.perf_event_paranoid", 2)
	case c.name == "ptrace":
		return above("kernel.yama.ptrace_scope", 1)
	case c.name == "io_uring_setup":
		return above("kernel.io_uring_disabled", 0)
	case c.name == "userfaultfd" && c.args[0]&uffdUserOnly == 0:
		return off("vm.unprivileged_userfaultfd")
	case c.name == "ioctl" && is(1, tiocsti).holds(c.args):
		return off("dev.tty.legacy_tiocsti")
	}
	return ""
}

func sysctl(name string) (int, bool) {
	text, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	value, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return value, err == nil
}
