// Package microvm is the backend that runs each sandbox in a Firecracker microVM.
//
// An [Engine] is the compiled policy. Its launcher holds what all machines share: the
// checked programs, the bundle and the cached snapshot. A [Machine] is one running
// guest that has been given nothing yet. Opening it copies the grants in, and makes
// it a [Session], whose calls go to the guest through package proto. Inside the VM,
// package guest answers them with the native backend.
//
// A checkpoint is a snapshot of a session's machine, with a record of what that guest
// was given. A fork is a new machine that is restored from one. Start at history_linux.go.
//
// The host trusts nothing that a guest sends.
package microvm
