// Package namespaces is the layer that gives a sandbox its own users, processes,
// mounts, IPC objects, host name and network. See namespaces(7).
//
// The namespaces are made when the helper is cloned, with the flags from
// [Set.HelperConfig]. The helper keeps every capability inside them, which it
// needs to build the root (package rootfs). Each command gives those up with
// [User.Become] before it executes.
//
// Hosts refuse namespaces in many ways, at different steps. So the probe of this
// layer is a real set-up, a [Trial], and diagnose_linux.go turns its failure into
// a cause and a remedy.
package namespaces
