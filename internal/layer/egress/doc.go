// Package egress is the layer that lets a sandbox reach the hosts of an egress
// policy, and no others. It connects the sandboxes of any backend to the two
// packages beneath it: gateway, which decides about each connection and makes it,
// and ebpf, whose hooks keep the gateway's own sockets to the addresses that it
// has approved.
//
// One [Layer] serves all of a policy's sandboxes. Each sandbox gets a [Link] to it:
// from [Layer.Attach] if the sandbox has a network namespace, or else from
// [Layer.Listen].
package egress
