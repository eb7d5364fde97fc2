package gateway

import "github.com/sandbox/sandbox/internal/spec"

// DenyFunc is told of each refusal and failure, before the client is. It is called from
// several goroutines.
type DenyFunc func(spec.Denial, Source)

// Source is the client's socket from which a query or a connection came. It is zero if that
// is not known.
type Source struct {
	// UDPPort is the port of a socket that sent a query, or 0.
	UDPPort uint16
	client  *client
}

func (c *client) source() Source { return Source{client: c} }

// Inode asks the kernel for the inode of a connection's socket. It is 0 for UDP, for a socket
// that has been closed, and for one in a microVM's guest.
func (s Source) Inode() uint32 {
	if s.client == nil {
		return 0
	}
	inode, _ := s.client.a.peers.inode(s.client.tcp)
	return inode
}
