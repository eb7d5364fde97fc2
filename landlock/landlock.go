// Package landlock holds the settings of the Landlock layer, for
// sandbox.WithLandlock.
//
// The layer is on by default, at the highest ABI that the kernel has. Its file
// rules come from the sandbox's grants, so most programs need nothing here.
// Use [ConnectTCP] and [BindTCP] to limit ports, and [MinABI] to require the
// protections of a newer kernel. [ReadOnly] and [ReadWrite] allow further paths,
// which is useful mainly when namespaces are off. See landlock(7).
//
// # Limits
//
// Landlock does not restrict stat, chmod, chown, extended attributes or file
// times, and a port rule applies to every address. What else it can restrict
// depends on the kernel's ABI version. The sandbox's Report lists what is missing:
//
//	ABI  Linux  adds
//	1    5.13   reading, writing, creating and executing files
//	2    5.19   renaming and linking between directories
//	3    6.2    truncating
//	4    6.7    TCP ports
//	5    6.10   device ioctls
//	6    6.12   signals and abstract Unix sockets
//	9    7.1    Unix sockets with a path
//	10   7.2    UDP ports
//
// ABI 1, which Ubuntu 22.04 has, refuses every rename and link between directories
// with EXDEV. That breaks cargo and git mv. So a sandbox with namespaces, whose
// mounts enforce the same view, leaves Landlock out there unless the policy has
// sandbox.WithLandlock. Without namespaces Landlock stays, and those calls fail.
//
// Below ABI 3, Landlock cannot stop a command from truncating a file. With
// namespaces, read-only mounts stop it. Without them, seccomp refuses truncate(2)
// for every path, and ftruncate(2) still works.
package landlock

import (
	"errors"
	"fmt"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Option is a setting of the Landlock layer.
type Option func(*spec.LandlockSettings) error

// ReadOnly lets the command read and execute beneath further paths, such as /proc
// when namespaces are off. Unlike sandbox.WithReadOnly it mounts nothing, so a path
// that is not visible in the sandbox is ignored. By default there are none.
func ReadOnly(paths ...string) Option { return allow(spec.ReadOnly, paths) }

// ReadWrite is like [ReadOnly], but allows every kind of access.
func ReadWrite(paths ...string) Option { return allow(spec.ReadWrite, paths) }

func allow(access spec.Access, paths []string) Option {
	return func(s *spec.LandlockSettings) error {
		for _, path := range paths {
			path, err := pathname.OnHost(path)
			if err != nil {
				return err
			}
			s.Paths = append(s.Paths, spec.Grant{Path: path, Access: access})
		}
		return nil
	}
}

// ConnectTCP limits the TCP ports that the command may connect to, on whatever
// network it has. It needs ABI 4. By default ports are not limited.
func ConnectTCP(ports ...uint16) Option {
	return func(s *spec.LandlockSettings) error { return addPorts(&s.Connect, ports) }
}

// BindTCP limits the TCP ports that the command may bind. Port 0 stands for one
// that the kernel picks. It needs ABI 4. By default ports are not limited.
func BindTCP(ports ...uint16) Option {
	return func(s *spec.LandlockSettings) error { return addPorts(&s.Bind, ports) }
}

func addPorts(list *[]uint16, ports []uint16) error {
	if len(ports) == 0 {
		return errors.New("a port rule names no port")
	}
	*list = append(*list, ports...)
	return nil
}

// MinABI makes it an error if the kernel's Landlock ABI version is lower than abi.
// The default is 1.
func MinABI(abi int) Option {
	return func(s *spec.LandlockSettings) error {
		if abi < 1 {
			return fmt.Errorf("ABI %d does not exist: the first is 1", abi)
		}
		s.MinABI = max(s.MinABI, abi)
		return nil
	}
}
