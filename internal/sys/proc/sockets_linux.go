package proc

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// UDPSockets returns the inodes of the UDP sockets that have a local port, in the network
// namespace of the process. See proc_net(5).
func (p Process) UDPSockets(port uint16) (inodes []uint32) {
	const localAddress, inode = 1, 9 // columns
	suffix := fmt.Sprintf(":%04X", port)
	for _, table := range []string{"net/udp", "net/udp6"} {
		text, _ := os.ReadFile(p.Path(table))
		for line := range strings.Lines(string(text)) {
			if columns := strings.Fields(line); len(columns) > inode && strings.HasSuffix(columns[localAddress], suffix) {
				n, _ := strconv.ParseUint(columns[inode], 10, 32)
				inodes = append(inodes, uint32(n))
			}
		}
	}
	return inodes
}

// HasSocket reports whether the process has any of the sockets open, as far as the caller
// may know.
func (p Process) HasSocket(inodes []uint32) bool {
	names, _ := p.Names("fd")
	return slices.ContainsFunc(names, func(name string) bool {
		target, _ := os.Readlink(p.Path("fd/" + name))
		number, ok := strings.CutPrefix(target, "socket:[")
		inode, err := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 32)
		return ok && err == nil && slices.Contains(inodes, uint32(inode))
	})
}

// LockLimit returns the hard RLIMIT_LOCKS of the process, if it has one. Unlike prlimit(2),
// /proc shows it for any user's process.
func (p Process) LockLimit() (limit uint64, ok bool) {
	text, _ := os.ReadFile(p.Path("limits"))
	_, row, _ := strings.Cut(string(text), "\nMax file locks")
	var soft string
	_, err := fmt.Sscan(row, &soft, &limit)
	return limit, err == nil
}
