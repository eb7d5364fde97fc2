// Package client starts a helper process and talks to it. It runs in the
// caller, the program that uses the library. Package helper is the other end.
//
// [Start] executes the running binary again, in new namespaces if asked, with
// one end of a socket pair. [Helper.Send] writes a plan (a list of system calls)
// to that socket and returns a [Request] without waiting, so the caller can
// queue a sandbox's set-up and its first command together. One goroutine for
// each helper reads the replies and hands each to the Request with the same id.
// A step that failed comes back as a [StepError].
//
// Read start_linux.go first, then request_linux.go. helper_linux.go stops and
// reaps the process, and socket_linux.go moves the bytes and descriptors.
package client
