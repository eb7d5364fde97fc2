// Package client starts a helper process and talks to it. It runs in the
// caller, the program that uses the library. Package helper is the other end.
//
// [Start] has the forker, which is the running binary executed again, copy itself
// with one end of a socket pair, in new namespaces if asked. The copy is a child of
// the caller. [Hold] keeps the forker between starts.
//
// [Helper.Send] writes a plan (a list of system calls) to that socket and returns
// a [Request] without waiting, so the caller can queue a sandbox's set-up and its
// first command together. One goroutine for each helper reads the replies and hands
// each to the Request with the same id. A step that failed comes back as a [StepError].
//
// Read start_linux.go first, then request_linux.go. helper_linux.go stops and
// reaps the process, and socket_linux.go moves the bytes and descriptors.
// resident_linux.go decides when a forker starts and ends, and forker_linux.go talks to it.
package client
