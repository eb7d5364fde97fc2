package cgroup_test

import (
	"fmt"

	"github.com/sandbox/sandbox/cgroup"
)

// A preset is a plain value: copy it, change it, and pass it to
// sandbox.WithCgroup.
func ExampleLimits() {
	limits := cgroup.Job
	limits.Memory = 2 << 30
	fmt.Printf("%d MiB, %v CPU, %d processes\n", limits.Memory>>20, limits.CPUs, limits.PIDs)
	// Output: 2048 MiB, 1 CPU, 1024 processes
}
