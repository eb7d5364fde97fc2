// Package netns works in a sandbox's network namespace from outside it, through sockets that
// the sandbox's helper has made there.
//
// That needs no privilege. A process has every capability in a user namespace that its own
// user has created (user_namespaces(7)), and so in the network namespace which that one owns.
package netns

import (
	"context"
	"os"
	"syscall"
)

// SocketFunc returns an unbound socket of a sandbox's network namespace.
type SocketFunc func(ctx context.Context, domain, typ, proto int) (*os.File, error)

// Control calls f with c's descriptor.
func Control(c syscall.Conn, f func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	if cerr := raw.Control(func(fd uintptr) { err = f(int(fd)) }); cerr != nil {
		return cerr
	}
	return err
}
