package seccomp

import (
	moby "github.com/moby/profiles/seccomp"

	"github.com/sandbox/sandbox/internal/sys/kernel"
)

func dockerDefault() *moby.Seccomp { return moby.DefaultProfile() }

func kernelVersion() (moby.KernelVersion, error) {
	major, minor, err := kernel.Running().Version()
	return moby.KernelVersion{Kernel: uint64(major), Major: uint64(minor)}, err
}
