package backend

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Advice is what would lift a denial, as Go source and as command-line words.
// The zero value advises nothing.
//
// A caller appends it to the options in force, so each option here changes only
// the one thing that it names, and repeats nothing of the policy.
type Advice struct {
	Option string
	Flag   []string
}

// With returns d with the advice a.
func (d Denial) With(a Advice) Denial {
	d.Option, d.Flag = a.Option, a.Flag
	return d
}

func advise[T string | uint16 | int64](format string, value T, flag ...string) Advice {
	return Advice{fmt.Sprintf(format, value), flag}
}

// AllowSyscall advises allowing one system call.
func AllowSyscall(name string) Advice {
	return advise("sandbox.AllowSyscalls(%q)", name, "--allow-syscall", name)
}

// ShareNetwork advises the host's network.
func ShareNetwork() Advice { return Advice{"sandbox.WithHostNetwork()", []string{"--host-network"}} }

// AllowHost advises allowing a name, with or without a port.
func AllowHost(host string) Advice {
	return advise("sandbox.AllowEgress(egress.Policy{Allow: []string{%q}})", host, "--allow", host)
}

// AllowAddr advises letting names resolve into a range of addresses.
func AllowAddr(prefix string) Advice {
	return advise("sandbox.AllowEgress(egress.Policy{AllowAddrs: []string{%q}})", prefix, "--allow-addr", prefix)
}

// AllowHostPort advises forwarding a port of the caller's localhost.
func AllowHostPort(port uint16) Advice {
	return advise("sandbox.AllowEgress(egress.Policy{HostPorts: []int{%d}})", port, "--host-port", fmt.Sprint(port))
}

// AllowRead advises a read-only grant.
func AllowRead(path string) Advice { return advise("sandbox.WithReadOnly(%q)", path, "--ro", path) }

// AllowWrite advises a writable grant.
func AllowWrite(path string) Advice { return advise("sandbox.AllowWrites(%q)", path, "--rw", path) }

// AllowGitWrite advises making the workspace's .git writable.
func AllowGitWrite(workspace string) Advice {
	return Advice{AllowWrite(workspace + "/.git").Option, []string{"--writable-git"}}
}

// RaiseMemory advises a memory limit, in MiB.
func RaiseMemory(mib int64) Advice {
	return advise("sandbox.RaiseLimits(cgroup.Limits{Memory: %d << 20})", mib, "--memory", fmt.Sprint(mib, "M"))
}

// RaisePIDs advises a process limit.
func RaisePIDs(n int64) Advice {
	return advise("sandbox.RaiseLimits(cgroup.Limits{PIDs: %d})", n, "--pids", fmt.Sprint(n))
}

// RaiseDisk advises a disk limit, in MiB.
func RaiseDisk(mib int64) Advice {
	return advise("sandbox.WithDiskLimit(%d << 20)", mib, "--disk", fmt.Sprint(mib, "M"))
}

// RaiseTempSize advises a size for the directories in memory, in MiB. No flag sets it.
func RaiseTempSize(mib int64) Advice {
	return advise("sandbox.WithNamespaces(namespaces.TempSize(%d << 20))", mib)
}

// Readvise words a guest's advice anew, from the one name or number in it. A
// guest may be hostile, and an older one advises options that replace the
// caller's. Advice about paths and the network is dropped: a guest sees none of
// the host's paths, and a microVM takes no writable grant or host network.
func Readvise(d Denial) Advice {
	if d.Option == "" {
		return Advice{}
	}
	if d.Kind == DeniedSyscall {
		advice := AllowSyscall(d.Name)
		if !slices.Equal(d.Flag, advice.Flag) || strings.Trim(d.Name, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
			return Advice{}
		}
		return advice
	}
	if d.Kind != DeniedLimit {
		return Advice{}
	}
	// Every version's option for a limit has the amount as its first number.
	digits := strings.FieldsFunc(d.Option, func(r rune) bool { return r < '0' || r > '9' })
	if len(digits) == 0 {
		return Advice{}
	}
	amount, err := strconv.ParseInt(digits[0], 10, 32)
	if err != nil || amount == 0 {
		return Advice{}
	}
	for _, raise := range []func(int64) Advice{RaiseMemory, RaisePIDs, RaiseDisk, RaiseTempSize} {
		if advice := raise(amount); slices.Equal(advice.Flag, d.Flag) {
			return advice
		}
	}
	return Advice{}
}
