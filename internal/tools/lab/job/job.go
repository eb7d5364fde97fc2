// Package job is what the lab and the program inside its guest agree on.
package job

import "time"

// Where the guest finds its disks. Both programs come from one checkout at each
// run, so nothing here is ever stored.
const (
	Dir       = "/lab"        // the run's own disk
	KernelDir = "/lab/kernel" // the unpacked kernel package
	Source    = "/lab/src"    // the checkout
	Spec      = "/lab/job.json"
)

// The guest's two ports. It writes Passed or Failed to VerdictPort as its last
// act, so a guest that panics or hangs has no verdict.
const (
	OutputPort  = "output"
	VerdictPort = "verdict"

	Passed = "passed"
	Failed = "failed"
)

// Job is one boot's work.
type Job struct {
	Tests   []Test
	Args    []string      // for each test binary
	Timeout time.Duration // for each test binary
	Nobody  bool
	KVM     bool
	Systemd bool     // systemd is PID 1, and has mounted the kernel's file systems
	Env     []string // KEY=VALUE
	Sysctls []string // KEY=VALUE
	Files   []File
	Lacks   []string // needs, as in internal/test/testenv
	Script  string   // a shell script to run before the tests, as their user
}

// Test is one package's test binary.
type Test struct{ Package, Binary, Dir string }

// File is copied from the run's disk to the root.
type File struct{ From, To string }
