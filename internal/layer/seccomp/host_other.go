//go:build !linux

package seccomp

import (
	moby "github.com/moby/profiles/seccomp"

	"github.com/sandbox/sandbox/internal/spec"
)

// dockerDefault is never looked at, since kernelVersion fails first.
func dockerDefault() *moby.Seccomp { return nil }

func kernelVersion() (moby.KernelVersion, error) { return moby.KernelVersion{}, spec.ErrUnsupported }
