// Package cgroup describes how much memory, CPU and how many processes a
// sandbox may use.
//
// # Limit a sandbox
//
// Pass [Limits], or one of the presets [Job] and [Service], to
// sandbox.WithCgroup:
//
//	sb, err := sandbox.New(sandbox.WithCgroup(cgroup.Limits{Memory: 512 << 20, CPUs: 1.5, PIDs: 256}))
//
// The limits apply to each sandbox separately, and the commands of one Session
// share them. A command joins its cgroup before it runs its first instruction.
//
// # Find out which limit was reached
//
// When the kernel kills any process of a command for lack of memory, the whole
// command ends and its result's Reason is OutOfMemory, unless Limits.OOMKillOne
// is set. A fork that the PIDs limit
// refused is listed in the result's Denials. The CPUs limit only slows a command
// down. Each denial advises a call of sandbox.RaiseLimits, which raises that limit
// and keeps the others.
//
// # Run as an ordinary user
//
// Each sandbox's cgroup is created beneath the caller's own, or beneath
// Limits.Parent, so the caller must own that cgroup. On a systemd host, start
// the program with
//
//	systemd-run --user --scope -p Delegate=yes PROGRAM
//
// or give its service Delegate=yes. Where a limit cannot be enforced,
// sandbox.New fails and names the remedy.
//
// # Limits
//
// This layer needs Linux with cgroup v2, v1 or both. Cgroup v2 can limit the
// children of a cgroup only while that cgroup itself has no processes (the "no
// internal processes" rule in cgroups(7)). The first use therefore moves the
// calling process into a child cgroup, "go-sandbox-caller", where it stays. Disk
// and network bandwidth are not limited.
package cgroup

// Limits holds the resource limits of one sandbox. A zero field sets no limit.
type Limits struct {
	// Memory is in bytes, at least 1 MiB. It counts swap, and files in the
	// sandbox's in-memory directories such as /tmp.
	Memory int64
	// CPUs is CPU time per unit of wall time, at least 0.01: 1.5 allows one
	// and a half cores.
	CPUs float64
	// PIDs counts processes and threads together.
	PIDs int
	// Parent is an existing cgroup in which to create the sandboxes' cgroups, written
	// as in /proc/self/cgroup: "/jobs.slice/sandboxes". The default is the caller's
	// own cgroup.
	Parent string
	// CPUSet pins the sandbox to some of the host's processors, written as for taskset -c: "2" or
	// "0-3,8". A command cannot widen it. It needs the cpuset controller, and cannot be used with
	// a microVM. By default the sandbox is not pinned.
	CPUSet string `cbor:"-"`
	// OOMKillOne lets a command carry on when the kernel has killed one of its processes
	// at the Memory limit, as an interactive shell should. The result still has a denial.
	// By default the whole command ends.
	OOMKillOne bool `cbor:",omitempty,omitzero" since:"5" setting:"Limits.OOMKillOne" flag:"--oom-kill-one"`
}

// Presets. To vary one, copy it and set a field.
var (
	// Job suits a build step or a test run: 512 MiB, one CPU, 1024 processes.
	Job = Limits{Memory: 512 << 20, CPUs: 1, PIDs: 1024}
	// Service suits a server: 1 GiB, no CPU limit, 4096 processes.
	Service = Limits{Memory: 1 << 30, PIDs: 4096}
)
