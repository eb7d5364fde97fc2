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
// Each sandbox gets the whole allowance, and the commands of one Session share
// it. A command is inside its group before its first instruction.
//
// # Tell what a limit did
//
// When the kernel kills any process of a command for memory, the whole command
// ends and its result's Reason is OutOfMemory. A fork refused by PIDs is listed
// in the result's Denials. CPUs only slows a command down. A denial advises
// sandbox.RaiseLimits, which raises that limit and keeps the others.
//
// # Run as an ordinary user
//
// Groups are made beneath the caller's own, or beneath Limits.Parent, so the
// caller must own that group. On a systemd host, start the program with
//
//	systemd-run --user --scope -p Delegate=yes PROGRAM
//
// or give its service Delegate=yes. Where a limit cannot be enforced,
// sandbox.New fails and names the remedy.
//
// # Limits
//
// Linux only, with cgroup v2, v1 or both. Cgroup v2 limits the children of a
// group only while the group itself holds no process, so the first use moves
// the caller into a child group, "go-sandbox-caller", where it stays. Disk and
// network bandwidth are not limited.
package cgroup

// Limits is the allowance of one sandbox. A zero field sets no limit.
type Limits struct {
	// Memory is in bytes, at least 1 MiB. It counts swap, and files in the
	// sandbox's in-memory folders such as /tmp.
	Memory int64
	// CPUs is CPU time per unit of wall time, at least 0.01: 1.5 allows one
	// and a half cores.
	CPUs float64
	// PIDs counts processes and threads together.
	PIDs int
	// Parent is an existing group to work beneath, written as in
	// /proc/self/cgroup: "/jobs.slice/sandboxes". The default is the caller's
	// own group.
	Parent string
}

// Presets. To vary one, copy it and set a field.
var (
	// Job suits a build step or a test run: 512 MiB, one CPU, 1024 processes.
	Job = Limits{Memory: 512 << 20, CPUs: 1, PIDs: 1024}
	// Service suits a server: 1 GiB, any CPU, 4096 processes.
	Service = Limits{Memory: 1 << 30, PIDs: 4096}
)
