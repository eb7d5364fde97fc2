// Package seccomp chooses the system calls that a sandboxed command may make.
//
// Every sandbox has a filter unless the layer is switched off. [Default] suits
// compilers, interpreters, package managers and test runners.
//
// # Allowing or refusing one call
//
// A refused call fails with EPERM, and the result's Denials name it together
// with the option that would allow it. A debugger needs ptrace:
//
//	sandbox.AllowSyscalls("ptrace")
//
// That adds to whichever profile is in force. [Profile.Allow] and [Profile.Deny]
// make a new profile, for sandbox.WithSeccomp.
//
// # Using a Docker profile
//
// [Load] and [Parse] read Docker's JSON format, and [Docker] is Docker's own
// default. A faulty profile is an error, never "no filter".
//
// # Compiling with libseccomp
//
// The built-in compiler needs no cgo. [Profile.WithLibseccomp] hands the
// profile to libseccomp instead, in a program built with -tags libseccomp.
//
// # Limits
//
// Filters exist for amd64 and arm64, and refuse the 32-bit ABIs whatever the
// profile says. A filter sees a call's arguments but not the memory they point to,
// so it cannot check a path or an address; see seccomp(2). It reduces how much of
// the kernel a command can reach, but does not stop an exploit that uses only
// allowed calls. Other layers depend on a few calls being refused. No profile can
// allow those, and their denials say so.
package seccomp

import (
	"fmt"

	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

// Profile says which system calls a command may make. The zero value is
// [Default]. Its methods return a new Profile and leave the old one as it was.
type Profile spec.Profile

// Default returns the built-in allowlist. It refuses tracing other processes,
// bpf, io_uring, perf_event_open, userfaultfd, keyrings, mounting, new
// namespaces, modules, kexec, reboot, typing into a terminal, and sockets other
// than Unix, TCP, UDP and routing netlink.
func Default() Profile { return Profile{} }

// Docker returns Docker's default profile, as it applies to a container without
// capabilities. It is wider than [Default]: it allows ptrace, every ioctl and
// most socket families.
func Docker() Profile { return Profile(seccomp.Docker()) }

// Parse reads a profile of at most 1 MiB in Docker's JSON format. An empty
// profile, an unknown key and an unknown action are errors.
func Parse(data []byte) (Profile, error) { return wrap(seccomp.Parse(data)) }

// Load is [Parse] for a file.
func Load(path string) (Profile, error) { return wrap(seccomp.Load(path)) }

func wrap(p spec.Profile, err error) (Profile, error) {
	if err != nil {
		return Profile{}, fmt.Errorf("seccomp: %w", err)
	}
	return Profile(p), nil
}

// Allow returns p with the named calls allowed, whatever their arguments. The last
// Allow or Deny of a name wins. A call that exists only on another architecture is
// ignored, and an unknown name is an error from sandbox.New.
//
// "socket:FAMILY" and "socket:FAMILY:PROTOCOL" name one kind of socket, as in "socket:alg",
// "socket:netlink:generic" and, for ping, "socket:inet:icmp".
//
// "@nesting" lets a command make namespaces and mount in them, as bubblewrap does. Landlock
// forbids mounting, so the sandbox's mounts alone then confine files, and its report says
// what that opens. The name cannot be denied.
func (p Profile) Allow(names ...string) Profile { return Profile(spec.Profile(p).Allow(names...)) }

// Deny returns p with the named calls failing with EPERM, or ENOSYS for clone3.
// Names are treated as in [Profile.Allow].
func (p Profile) Deny(names ...string) Profile { return Profile(spec.Profile(p).Deny(names...)) }

// WithLibseccomp returns p, to be compiled by libseccomp instead of the built-in
// compiler. Unless the program was built with cgo and -tags libseccomp,
// sandbox.New returns an error for it.
func (p Profile) WithLibseccomp() Profile { return Profile(spec.Profile(p).WithLibseccomp()) }

// String describes the profile in a few words.
func (p Profile) String() string { return spec.Profile(p).String() }
