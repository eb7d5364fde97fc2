package native

import (
	"io/fs"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/layer/seccomp/sockets"
)

// brokerSockets gives a sandbox without namespaces its broker. Call it once the sandbox is sealed.
func (s *session) brokerSockets() {
	e := s.e
	if !e.inForce.Broker.On {
		return
	}
	var granted []string
	for _, n := range s.files.View.Nodes {
		if n.Kind == view.Bind && n.Mode&fs.ModeSocket != 0 {
			granted = append(granted, n.Source)
		}
	}
	s.sockets = sockets.New(sockets.Sandbox{
		Spec: &e.Spec, InForce: e.inForce, Helper: s.helper, Become: e.user.Become, Gateway: s.link.Addresses(), Granted: granted,
	})
}

// landlockPorts lists the host's ports that Landlock has to leave open. A broker needs none,
// since it connects in the caller's process.
func (s *session) landlockPorts() []uint16 {
	if s.e.inForce.Broker.On {
		return nil
	}
	return s.link.Ports()
}

// socketSink returns the command's seccomp.Sink.Socket.
func (p *process) socketSink() func(seccomp.Call) {
	broker := p.s.sockets
	if broker == nil {
		return nil
	}
	return func(c seccomp.Call) { broker.Answer(c, &p.denials) }
}
