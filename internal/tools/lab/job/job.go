// Package job defines what the lab on the host and its runner in the guest exchange.
package job

import "time"

// These are paths in the guest. The lab and the runner are built from the same
// checkout for each run, so this format needs no version.
const (
	Dir       = "/lab"        // the run's own disk
	KernelDir = "/lab/kernel" // the unpacked kernel package
	Source    = "/lab/src"    // the checkout
	Spec      = "/lab/job.json"
	Tools     = "/lab/tools" // what the tests of a special host need, one directory each
	ImageDir  = "/image"     // on a container host, the system files of the containers' image
)

// ToolsVar names the variable that tells the tests where Tools is, since some hosts run
// without a guest.
const ToolsVar = "SANDBOX_LAB_TOOLS"

// The guest talks to the host through two virtio serial ports. Its last act is to
// write Passed or Failed to VerdictPort, so a guest that panics or hangs leaves no
// verdict.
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

// File is copied from the run's disk into the guest's root file system.
type File struct{ From, To string }
