// Package streams carries a command's input and output. Unlike os/exec, it ends
// with the command's own process: neither a background child that holds a pipe
// nor an idle reader delays it.
//
// A command only ever gets pipes or its own terminal. A descriptor of the
// caller's would let it reopen, truncate or chmod the file behind it.
package streams
