// Package firecracker configures the microVM layer, which gives each sandbox a
// kernel of its own.
//
// # Moving a program into microVMs
//
// Install Firecracker and its jailer, build a bundle once with `sandbox vm
// build` or package bundle, and add one option:
//
//	sb, err := sandbox.New(
//		sandbox.WithWorkspace("."),
//		sandbox.WithMicroVM(firecracker.Config{Bundle: "./vm"}),
//	)
//
// The other layers still apply, inside the guest. The workspace is copied into
// the guest, and a session's Changes method returns what commands did to it.
//
// # Starting quickly
//
// The first sandbox boots the guest and stores a snapshot. Later ones, in any
// process, are clones of that snapshot, with fresh entropy and a correct clock. [Start]
// chooses how a clone gets its memory, and sandbox.WithPool keeps clones ready.
//
// # Limits
//
// The caller must be root, on a host with KVM, Firecracker 1.16.1 or later and
// mkfs.ext4. No file is shared with the host, so sandbox.WithReadWrite and
// sandbox.WithHostNetwork conflict with a microVM. Clones of one snapshot share
// the layout of the guest kernel's memory; use [Boot] where that matters.
package firecracker

import "time"

// Config describes a sandbox's microVM. Only Bundle is required.
type Config struct {
	// Bundle is a directory made by `sandbox vm build`.
	Bundle string

	// VCPUs is the number of processors, from 1 to 32. The default is 2.
	VCPUs int
	// Memory is the guest's memory in bytes: a multiple of 1 MiB, and at least 128
	// MiB. The default is 2 GiB. The host allocates only the pages that the guest
	// uses.
	Memory int64
	// Start says how each guest is started. The default is [RestoreFile].
	Start Start

	// Timeout is how long a guest may take to boot, or to answer a request that should
	// be immediate, before it is killed. It does not limit commands. The default is 30
	// seconds.
	Timeout time.Duration

	// Firecracker and Jailer are the paths of those two programs. The default is to
	// look for "firecracker" and "jailer" on PATH.
	Firecracker, Jailer string
	// CacheDir holds snapshots and root disks, and may be deleted at any
	// time. The default is sandbox/vm in the user's cache directory.
	CacheDir string
}

// Start is a way to start a guest.
type Start string

const (
	// RestoreFile maps the snapshot's memory file, so that clones share the
	// pages that they do not write to.
	RestoreFile Start = "file"
	// RestoreUFFD copies pages from the snapshot through userfaultfd(2), beginning
	// with those that a starting guest is known to use. Clones share no memory.
	RestoreUFFD Start = "uffd"
	// Boot boots every guest, and makes no snapshot.
	Boot Start = "boot"
)
