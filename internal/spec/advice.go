package spec

import (
	"fmt"
	"strconv"
	"strings"
)

// Advice is the change of policy that would lift a denial. The zero value
// advises nothing.
//
// A caller appends the advice to the options in force. So each kind changes only
// the one thing that it names, and repeats nothing of the policy.
type Advice struct {
	Kind   AdviceKind
	Name   string // system calls with commas between them, or a host, range of addresses or path
	Amount int64  // a port, a number of processes, or a size in MiB
}

// AdviceKind says what an Advice changes.
type AdviceKind int

// The kinds of Advice.
const (
	NoAdvice         AdviceKind = iota
	AllowSyscall                // allow the system calls in Name
	ShareNetwork                // use the host's network
	AllowHost                   // allow the host Name, with or without a port
	AllowAddr                   // let names resolve into the range Name
	AllowHostPort               // forward port Amount of the caller's localhost
	AllowRead                   // grant the path Name read-only
	AllowWrite                  // grant the path Name writable
	AllowGitWrite               // make .git writable in the workspace Name
	RaiseMemory                 // set the memory limit to Amount
	RaisePIDs                   // set the process limit to Amount
	RaiseDisk                   // set the disk limit to Amount
	RaiseTempSize               // set the size of the in-memory directories to Amount
	AllowCommitting             // let git commit in the workspace
	ShareScratch                // share the host's /tmp, /dev/shm and /proc, and allow terminals
	AllowSecretParam            // let a secret go in a parameter; Name is VARIABLE=PARAMETER
	ActAsDocker                 // give an image what a Docker container has

	endOfAdvice // new kinds go above
)

// AdviceKinds lists every kind but NoAdvice. A test follows each of them.
func AdviceKinds() (kinds []AdviceKind) {
	for k := NoAdvice + 1; k < endOfAdvice; k++ {
		kinds = append(kinds, k)
	}
	return kinds
}

// Go returns the source of an option that follows the advice, or "".
func (a Advice) Go() string {
	source, _ := a.render()
	return source
}

// Flag returns the unquoted words that follow the advice on the command line. It
// is nil if there is no such flag.
func (a Advice) Flag() []string {
	_, words := a.render()
	return words
}

func (a Advice) render() (source string, words []string) {
	number := fmt.Sprint(a.Amount)
	switch a.Kind {
	case AllowSyscall:
		names := strings.ReplaceAll(strconv.Quote(a.Name), ",", `", "`)
		return "sandbox.AllowSyscalls(" + names + ")", []string{"--allow-syscall", a.Name}
	case ShareNetwork:
		return "sandbox.WithHostNetwork()", []string{"--host-network"}
	case AllowHost:
		return fmt.Sprintf("sandbox.AllowEgress(egress.Policy{Allow: []string{%q}})", a.Name), []string{"--allow", a.Name}
	case AllowAddr:
		return fmt.Sprintf("sandbox.AllowEgress(egress.Policy{AllowAddrs: []string{%q}})", a.Name), []string{"--allow-addr", a.Name}
	case AllowHostPort:
		return "sandbox.AllowEgress(egress.Policy{HostPorts: []int{" + number + "}})", []string{"--host-port", number}
	case AllowSecretParam:
		env, param, _ := strings.Cut(a.Name, "=")
		return fmt.Sprintf("sandbox.AllowEgress(egress.Policy{Secrets: []egress.Secret{{Env: %q, Params: []string{%q}}}})", env, param),
			[]string{"--secret-param", a.Name}
	case AllowRead:
		return fmt.Sprintf("sandbox.WithReadOnly(%q)", a.Name), []string{"--ro", a.Name}
	case AllowWrite:
		return fmt.Sprintf("sandbox.AllowWrites(%q)", a.Name), []string{"--rw", a.Name}
	case AllowGitWrite:
		return fmt.Sprintf("sandbox.AllowWrites(%q)", a.Name+"/.git"), []string{"--writable-git"}
	case AllowCommitting:
		return "sandbox.AllowCommits()", []string{"--commits"}
	case ShareScratch:
		return "sandbox.WithHostScratch()", []string{"--host-scratch"}
	case ActAsDocker:
		return "sandbox.WithDockerCompat()", []string{"--docker-compat"}
	case RaiseMemory:
		return "sandbox.RaiseLimits(cgroup.Limits{Memory: " + number + " << 20})", []string{"--memory", number + "M"}
	case RaisePIDs:
		return "sandbox.RaiseLimits(cgroup.Limits{PIDs: " + number + "})", []string{"--pids", number}
	case RaiseDisk:
		return "sandbox.WithDiskLimit(" + number + " << 20)", []string{"--disk", number + "M"}
	case RaiseTempSize:
		return "sandbox.WithNamespaces(namespaces.TempSize(" + number + " << 20))", nil
	}
	return "", nil
}

// Double advises twice a limit, given in bytes or, for RaisePIDs, in processes. A
// limit of 0 gets no advice, since it is then the host's own that was reached.
func Double(kind AdviceKind, limit int64) Advice {
	amount := 2 * limit
	if kind != RaisePIDs {
		amount >>= 20
	}
	if amount == 0 {
		return Advice{}
	}
	return Advice{Kind: kind, Amount: amount}
}
