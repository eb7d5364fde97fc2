package sockets

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/kernel"
)

const (
	gapNoBroker    spec.GapID = "no-local-sockets"
	gapSharedPorts spec.GapID = "shared-ports"
	gapNoDatagrams spec.GapID = "no-datagrams"
	gapUDP         spec.GapID = "shared-udp"
)

// Check says what a broker can do for a policy on this host. The error says why there can
// be none. listens is whether a seccomp filter can have a supervisor.
func Check(s *spec.Spec, listens bool) (spec.BrokerPowers, error) {
	if !listens {
		return spec.BrokerPowers{}, errors.New("an outer sandbox holds the only seccomp listener")
	}
	powers, err := hostPowers()
	// Before Linux 5.19, a signal can make a command miss the result of a send.
	powers.Datagrams = err == nil && s.HostScratch && !powers.MakesSockets && kernel.Running().AtLeast(5, 19) && findsUDP()
	return powers, err
}

var hostPowers = ids.PerUser(func() (spec.BrokerPowers, error) {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	caps, _ := capabilities()
	switch scope := strings.TrimSpace(string(scope)); {
	case scope == "3", scope == "2" && caps[0].Effective&(1<<unix.CAP_SYS_PTRACE) == 0:
		return spec.BrokerPowers{}, fmt.Errorf("kernel.yama.ptrace_scope is %s, which hides a command's addresses from the caller", scope)
	case !kernel.Running().AtLeast(5, 14):
		return spec.BrokerPowers{}, errors.New("that needs Linux 5.14")
	}
	var d diag
	defer d.close()
	_, errTCP := d.dump(inetQuery(unix.AF_INET, unix.IPPROTO_TCP, 0))
	_, errUnix := d.dump(unixQuery(0))
	if errTCP != nil || errUnix != nil {
		return spec.BrokerPowers{}, errors.New("the kernel's tcp_diag and unix_diag modules are needed, and one is not loaded")
	}
	return spec.BrokerPowers{On: true, MakesSockets: !copiesDescriptors()}, nil
})

var findsUDP = sync.OnceValue(func() bool {
	var d diag
	defer d.close()
	_, err := d.dump(inetQuery(unix.AF_INET, unix.IPPROTO_UDP, 0))
	return err == nil
})

// copiesDescriptors reports whether this process may call pidfd_getfd.
func copiesDescriptors() bool {
	self, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return false
	}
	defer unix.Close(self)
	fd, err := unix.PidfdGetfd(self, self, 0)
	return err == nil && unix.Close(fd) == nil
}

// Describe adds the broker's gaps to the seccomp layer's row of a report. lack is the error
// of Check.
func Describe(row *spec.LayerStatus, s *spec.Spec, p spec.BrokerPowers, lack error) {
	if lack != nil {
		row.AddGap(gapNoBroker, "the sandbox's processes cannot reach one another over sockets: "+lack.Error())
	}
	if !p.On || s.HostNetwork {
		return
	}
	row.AddGap(gapSharedPorts, "loopback ports and abstract socket names are the host's, so a command can take a free one, and the host's programs can connect to it")
	row.AddGapIf(p.Datagrams, gapUDP, "a UDP socket can reach a host program that later binds its peer's port, and can share a port that the kernel picks with a host program that allows sharing")
	row.AddGapIf(s.HostScratch && !p.Datagrams, gapNoDatagrams, "UDP and Unix datagram sockets are refused, because they need Linux 5.19, pidfd_getfd and the udp_diag module")
}
