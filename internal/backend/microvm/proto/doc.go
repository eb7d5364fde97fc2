// Package proto is the protocol between a host and its microVM's guest. [Client],
// on the host, is a backend.Session whose calls are carried out by a [Server] in
// the guest.
//
// Every call has a vsock connection of its own, so a stalled stream never delays a
// signal. The host connects and sends a request, and the guest sends a reply. Some
// calls also stream bytes before or after the reply. message.go lists the calls and
// their fields, and is the place to start reading.
//
// A connection carries frames (frame.go). Requests and replies are encoded as CBOR
// (RFC 8949), and that includes the sandbox's spec. Only the seccomp profile inside
// it is JSON. Two limits of Firecracker's vsock shape the rest:
//
//   - It has no half-close, so a frame marks the end of a stream.
//   - When the guest hangs up, it drops what the host has not read yet. So the host
//     always hangs up first.
//
// A snapshot resets every connection. parkable.go says how calls outlast that.
//
// The guest may be hostile. The host accepts nothing that it did not ask for,
// limits the size of everything that it keeps, and stops using a guest that breaks
// the protocol.
//
// A bundle keeps the guest program that it was built with, so the host has to speak
// every released version of the protocol. [Version] says how to add a field.
package proto
