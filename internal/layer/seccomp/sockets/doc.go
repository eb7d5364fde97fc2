// Package sockets lets the processes of a sandbox without a network namespace reach one
// another over loopback and Unix sockets, and keeps them from the host's.
//
// A seccomp filter cannot read an address, so it hands bind, listen and connect to a
// [Broker]. The broker copies the address, checks the copy, and makes the call itself on
// the command's socket. It never lets a call continue in the command, because another
// thread could change the address, or the descriptor, after the check. See "Design goals"
// in seccomp_unotify(2).
//
// # Whose socket is it?
//
// The broker remembers each socket that it has bound or made listen. Before it connects,
// it asks the kernel which socket would answer (sock_diag(7)), and goes ahead only if that
// is one of them.
//
// # Reaching the command's socket
//
// The broker copies a descriptor with pidfd_getfd(2). Docker's default filter refuses that
// call. There the broker also answers socket(2), and keeps a copy of each socket until it
// is connected or listens (held_linux.go).
//
// # Datagrams
//
// A datagram socket takes an address with each message, and a filter cannot tell which
// descriptors are such sockets. So to allow them, the broker has to make every sendmsg
// call, on any socket (send_linux.go). That needs pidfd_getfd, and slows those calls.
package sockets
