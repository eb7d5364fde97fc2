// Package helper is a sandbox's first process. It sets the sandbox up from the
// inside, starts its commands and reaps them.
//
// Setting up a sandbox takes system calls between fork and execve, where Go
// cannot run a program's own code. So the caller (the program that uses the
// library) executes its own binary again, with a marker as argv[0]. This
// package's init function sees the marker and never returns, so the program's
// main needs no hook. A process has one of four roles:
//
//   - The forker (forker_linux.go) is the one that is executed. It stays for as long
//     as the caller has sandboxes, and makes each helper or warden as a copy of itself.
//   - The helper (serve_linux.go) reads plans from a socket and carries them out.
//     A plan is a list of system calls that the caller has prepared, so the helper
//     knows nothing of any policy. See packages plan, wire and client.
//   - The warden (tree_linux.go) is the helper's parent where there is no PID
//     namespace. It kills the processes that the helper leaves behind.
//   - The stand-in (standin_linux.go) is the host process that os/exec starts and
//     waits for in place of a command given to Wrap. It has a marker of its own.
//
// Read init_linux.go first, then forker_linux.go, child_linux.go and serve_linux.go,
// and then interpreter_linux.go, which runs the plans.
//
// # What runs before this package takes over
//
// Go sorts packages by import path, and repeatedly initialises the first one whose
// imports are all initialised (the language specification, "Program
// initialization"). This package imports only syscall, runtime, unsafe and wire,
// and a test keeps it so. It is therefore ready as soon as syscall is, and its
// path sorts before "os". No package that depends on os, directly or not, is
// initialised in a forker. That includes every user of fmt, log or net.
//
// A package that does not depend on os can come first, depending on its import
// path. In particular, one that imports only syscall and sorts before this one
// has its init run again in each forker and stand-in, where no Landlock rule
// or seccomp filter applies. So do the C constructors of a program that uses cgo.
//
// # Rules for code in this package
//
// A fork copies only the calling thread, so a helper or a warden has the runtime's
// memory but none of its threads. Whatever runChild leads to must not enter the
// runtime: no allocation, goroutine, channel, map or defer, and of package syscall
// only the raw calls. memory_linux.go has what it may use instead, and a test follows
// the compiler's calls to keep it so.
//
// Functions marked go:nosplit can also run in a vfork child, which borrows its
// parent's stack. They must not even check the stack's size, or write a pointer.
package helper
