//go:build !linux

package relay

import "net"

func copySockets(_, _ net.Conn, _ func()) (handled bool, err error) { return false, nil }
