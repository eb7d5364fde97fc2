package native

import (
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/proc"
)

// denyEgress charges a refusal of the gateway to the command whose process has the client's
// socket. If that command has ended, no other is charged in its place. If the process cannot
// be found, every running command is.
func (s *session) denyEgress(d spec.Denial, from gateway.Source) {
	s.mu.Lock()
	started, ids, watch := s.commands, s.ids, s.watch
	s.mu.Unlock()
	if started > 1 {
		if limit, found := s.markAt(from); found {
			if n := s.marks.command(limit); 1 <= n && n <= started {
				if watch.Denied != nil {
					watch.Denied(ids[n-1], d)
				}
				s.running.DenyOne(n, d)
				return
			}
		}
	}
	s.denyAll(d)
}

// denyAll charges a denial whose cause is not known to every running command.
func (s *session) denyAll(d spec.Denial) {
	s.mu.Lock()
	ids, watch := s.ids, s.watch
	s.mu.Unlock()
	command := 0
	if len(ids) == 1 {
		command = ids[0]
	}
	watch.Tell(command, d)
	s.running.Deny(d)
}

// markAt returns the mark of a process that has a client's socket open.
func (s *session) markAt(from gateway.Source) (limit uint64, found bool) {
	tree := s.files.Processes(s.helper)
	var sockets []uint32
	if from.UDPPort != 0 {
		sockets = proc.Process(tree.PID).UDPSockets(from.UDPPort)
	} else if inode := from.Inode(); inode != 0 {
		sockets = []uint32{inode}
	}
	if len(sockets) == 0 {
		return 0, false
	}
	processes, _ := tree.Processes(nil)
	for _, p := range processes {
		if p.HasSocket(sockets) {
			return p.LockLimit()
		}
	}
	return 0, false
}
