// Package network joins sandboxes into private networks.
//
// A [Network] is only a table in the caller's process. Each policy that names it holds an
// [Enrolment], each of the policy's sessions a [Member], and each sandbox that a session goes
// through a Plug. So a name has its address before any session opens, and a session keeps its
// own when a checkpoint replaces its sandbox.
//
// Packets never pass through the caller. Two members that have anything to say to each other
// get a veth pair between their network namespaces, and there is no bridge or router for
// them to share. What one sandbox lets in is decided by nftables rules in its own namespace,
// which its commands lack the capability to change.
//
// No link is ever deleted. The kernel removes both ends with either namespace, and that
// outlives its sandbox for just as long as a closed socket has data to deliver.
package network
