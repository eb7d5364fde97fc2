package namespaces

import (
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/spec"
)

// Set describes the namespaces of one policy's sandboxes.
type Set struct {
	Spec *spec.Spec
	User *User
	// Gateway is the address of the egress gateway's name server, with the length
	// of the prefix that the gateway answers for. It is zero without a gateway.
	Gateway netip.Prefix
	// NameServer answers for the sandbox's private networks, unless there is a gateway. It is
	// zero without such a network.
	NameServer netip.Addr
	// NamedOnNetwork says that the host name is one of the sandbox's names there.
	NamedOnNetwork bool
	// HasCgroup says that each command joins a cgroup.
	HasCgroup bool
}

// HelperConfig says how to start a helper in new namespaces.
func (n *Set) HelperConfig() client.Config {
	flags := uintptr(unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS)
	if !n.Spec.HostNetwork {
		flags |= unix.CLONE_NEWNET
	}
	if !n.HasCgroup {
		flags |= unix.CLONE_NEWCGROUP // otherwise see HideCgroups
	}
	return client.Config{Namespaces: flags, Map: n.User.IDs}
}

// HideCgroups adds the step that gives a command a cgroup namespace. The root of
// that namespace is the cgroup of the process that makes it, so this has to follow
// the steps that join the command's cgroup. If shared is not nil, the command moves on
// to that namespace, which ReturnCgroupNamespace has made.
func (n *Set) HideCgroups(p *plan.Plan, shared *os.File) {
	if n.HasCgroup {
		p.Call("make a cgroup namespace", unix.SYS_UNSHARE, plan.Int(unix.CLONE_NEWCGROUP))
	}
	if shared != nil {
		// A container's filter may refuse the call. The command then keeps the narrower namespace.
		p.Call("enter the cgroup namespace", unix.SYS_SETNS, p.File(shared), plan.Int(unix.CLONE_NEWCGROUP)).Tolerate(unix.EPERM)
	}
}

// ReturnCgroupNamespace adds the steps that make a cgroup namespace and return its descriptor.
func (n *Set) ReturnCgroupNamespace(p *plan.Plan) {
	n.HideCgroups(p, nil)
	p.Open("open the cgroup namespace", plan.A, plan.CWD, "/proc/self/ns/cgroup", unix.OpenHow{Flags: unix.O_RDONLY})
	p.Return(plan.A)
}

func (n *Set) hostname() string { return n.Spec.Namespaces.Name() }

// Configure adds the steps that set the host name and bring the network up.
func (n *Set) Configure(p *plan.Plan) {
	p.Call("set the host name", unix.SYS_SETHOSTNAME, p.String(n.hostname()), plan.Int(len(n.hostname())))
	if n.Spec.HostNetwork {
		return
	}
	p.Call("make a socket", unix.SYS_SOCKET, plan.Int(unix.AF_INET), plan.Int(unix.SOCK_DGRAM|unix.SOCK_CLOEXEC)).Opens(plan.A)
	configure := func(label, name string, request int, value []byte) { // see netdevice(7)
		var ifreq [40]byte
		copy(ifreq[:], name)
		copy(ifreq[unix.IFNAMSIZ:], value)
		p.Call(label, unix.SYS_IOCTL, plan.A.Arg(), plan.Int(request), p.Bytes(ifreq[:]))
	}
	configure("bring loopback up", "lo", unix.SIOCSIFFLAGS, []byte{unix.IFF_UP | unix.IFF_LOOPBACK})
	if n.Gateway.IsValid() {
		// On loopback, every address of an assigned prefix is local. So the gateway's
		// sockets receive a connection to any address that its name server hands out.
		sockaddr := func(a netip.Addr) []byte { return append([]byte{unix.AF_INET, 0, 0, 0}, a.AsSlice()...) }
		mask := netip.PrefixFrom(netip.AddrFrom4([4]byte{255, 255, 255, 255}), n.Gateway.Bits()).Masked().Addr()
		configure("give the gateway its addresses", "lo:gateway", unix.SIOCSIFADDR, sockaddr(n.Gateway.Addr()))
		configure("give the gateway its addresses", "lo:gateway", unix.SIOCSIFNETMASK, sockaddr(mask))
	}
	setNetwork(p, "open the low ports", "ip_unprivileged_port_start", "0")
	if n.Spec.DockerCompat {
		first, last := n.User.IDs.GIDs.Ends()
		setNetwork(p, "allow ping", "ping_group_range", fmt.Sprint(first, last))
	} else if !n.Spec.Seccomp.IsDefault() || !n.Spec.On(spec.Seccomp) {
		// Whether a command may ping is then up to the profile. The default one refuses it.
		setNetwork(p, "allow ping", "ping_group_range", fmt.Sprint(n.User.GID, n.User.GID))
	}
}

// setNetwork adds the steps that set an IPv4 sysctl, which belongs to the new network namespace.
func setNetwork(p *plan.Plan, label, name, value string) {
	open := p.Open(label, plan.A, plan.CWD, "/proc/sys/net/ipv4/"+name, unix.OpenHow{Flags: unix.O_WRONLY})
	p.Write(label, plan.A.Arg(), []byte(value))
	open.Tolerate(unix.ENOENT, unix.EACCES, unix.EROFS).SkipToHere()
}

// NetworkFiles returns the files that name look-ups read, by their paths inside.
func (n *Set) NetworkFiles() map[string][]byte {
	hosts := []byte("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n")
	if n.NameServer.IsValid() {
		// Other members cannot reach ::1, which a server on "localhost" would otherwise prefer.
		hosts = []byte("127.0.0.1\tlocalhost\n::1\tip6-localhost ip6-loopback\n")
	}
	// Nothing listens there, so a look-up fails at once.
	resolver := []byte("nameserver 127.0.0.1\n")
	switch {
	case n.Gateway.IsValid():
		resolver = []byte("nameserver " + n.Gateway.Addr().String() + "\n")
	case n.NameServer.IsValid():
		resolver = []byte("nameserver " + n.NameServer.String() + "\n")
	case n.Spec.HostNetwork:
		// These are copies, because the host's files are often symlinks into /run.
		if data, err := os.ReadFile("/etc/hosts"); err == nil {
			hosts = append(data, '\n')
		}
		if data, err := os.ReadFile("/etc/resolv.conf"); err == nil {
			resolver = data
		}
	}
	// The added names take precedence over the host's. After localhost, they leave 127.0.0.1 its name.
	var added []byte
	for _, h := range n.Spec.Namespaces.Hosts {
		added = append(added, h.Addr+"\t"+h.Name+"\n"...)
	}
	if n.Spec.HostNetwork {
		hosts = append(added, hosts...)
	} else {
		hosts = append(hosts, added...)
	}
	// Other members could not reach a server that listens on this address.
	if !n.NamedOnNetwork {
		hosts = append(hosts, "127.0.1.1\t"+n.hostname()+"\n"...)
	}
	files := map[string][]byte{"/etc/hosts": hosts, "/etc/resolv.conf": resolver}
	if n.Spec.DockerCompat {
		files["/etc/hostname"] = []byte(n.hostname() + "\n")
	}
	return files
}
