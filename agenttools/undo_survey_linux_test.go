package agenttools_test

import (
	"testing"

	"github.com/sandbox/sandbox/internal/agent/bridge"
	"github.com/sandbox/sandbox/rootfs"
)

// In a microVM a survey stands in for comparing checkpoints. It needs nothing of the machine, so
// an overlay can show that it works.
func TestUndoBySurvey(t *testing.T) {
	of := bridge.Of
	bridge.Of = func(h bridge.Handle) *bridge.Session {
		s := of(h)
		s.Virtual = true
		return s
	}
	defer func() { bridge.Of = of }()
	p := newProject(t, rootfs.CopyOnWrite())
	p.write("a.txt", "a1\n")
	p.run("rm -r node_modules")
	p.run("mkdir ~/notes; echo x >~/notes/today")
	for range 5 {
		p.run(testRun)
	}
	p.personWrites("b.txt", "theirs\n")
	p.run("cd src; cd ..")
	p.undo("mkdir ~/notes", "~/notes/today")
	p.undo("rm -r node_modules", "node_modules/")
	p.undo("write_file a.txt", "changed back: a.txt")
	p.cannotUndo("nothing to undo")
	p.want("cat a.txt b.txt node_modules/x/i.js", "a0\ntheirs\nx\n")
}
