// Package native is the backend that runs commands as host processes. It puts
// the layers' plans together, and has a helper carry them out.
//
// A sandbox is made in two stages, so that a pool can do the first ahead of
// time: namespaces and the base root, then the grants and Landlock. Each command
// then gives up its rights and takes seccomp between vfork and execve.
package native
