// Package helper is a sandbox's first process. It sets the sandbox up from the
// inside, starts its commands and reaps them.
//
// Setting up a sandbox takes system calls between fork and execve, where Go
// cannot run a program's own code. So the caller (the program that uses the
// library) executes its own binary again, with a marker as argv[0]. This
// package's init function sees the marker and never returns, so the program's
// main needs no hook. There are three markers, one for each role:
//
//   - The helper (serve_linux.go) reads plans from a socket and carries them out.
//     A plan is a list of system calls that the caller has prepared, so the helper
//     knows nothing of any policy. See packages plan, wire and client.
//   - The warden (tree_linux.go) is the helper's parent where there is no PID
//     namespace. It kills the processes that the helper leaves behind.
//   - The stand-in (standin_linux.go) is the host process that os/exec starts and
//     waits for in place of a command given to Wrap.
//
// Read init_linux.go first, then serve_linux.go, then interpreter_linux.go, which
// runs the plans.
//
// # What runs before the helper takes over
//
// Go sorts packages by import path, and repeatedly initialises the first one whose
// imports are all initialised (the language specification, "Program
// initialization"). This package imports only syscall, runtime, unsafe and wire,
// and a test keeps it so. It is therefore ready as soon as syscall is, and its
// path sorts before "os". No package that depends on os, directly or not, is
// initialised in a helper. That includes every user of fmt, log or net.
//
// A package that does not depend on os can come first, depending on its import
// path. In particular, one that imports only syscall and sorts before this one
// has its init run again in every helper, warden and stand-in, before any
// Landlock rule or seccomp filter applies. So do the C constructors of a program
// that uses cgo.
//
// # Rules for code in this package
//
// The garbage collector is off, so whatever is allocated stays for the life of the
// sandbox. Serving a request must not allocate.
//
// Functions marked go:nosplit can run in a vfork child, which borrows the parent's
// memory and stack but is not a thread that the Go runtime knows. They must not
// enter the runtime: no allocation, no stack growth, and no pointer writes, which
// could call a write barrier.
package helper
