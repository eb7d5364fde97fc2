// Package guest is the init process of a microVM. It mounts the disks, listens
// on vsock, and runs the host's commands through the library's own layers.
//
// The guest's root is its throwaway disk. Grants are unpacked there under their
// host paths, so that a spec means inside what it means outside.
package guest
