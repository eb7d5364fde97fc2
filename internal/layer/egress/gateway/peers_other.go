//go:build !linux

package gateway

import (
	"net"
	"os"
)

// Only Linux has sandboxes whose clients could be looked up.

var hostSocket SocketFunc

type peers struct {
	a       *Attachment
	sockets SocketFunc
}

func (*peers) open() *os.File                    { return nil }
func (*peers) orphaned(*net.TCPConn) bool        { return false }
func (*peers) inode(*net.TCPConn) (uint32, bool) { return 0, false }
func isEstablished(*net.TCPConn) bool            { return true }
func wasReset(*net.TCPConn) bool                 { return false }
