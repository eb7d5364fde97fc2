package native

import (
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/spec"
)

// explain adds the denials that depend on how a command ended, or on what it printed. Call it once
// the output has ended.
func (p *process) explain(code int) {
	failed := code != 0
	output := p.outTail.String() + "\n" + p.errTail.String()
	// The standard output of a command that succeeded is data, such as another command's log.
	messages := p.errTail.String()
	if failed || p.stderr == nil {
		messages = output
	}

	p.addProbes(failed)
	p.explainEnclosing(code)
	if p.explainer != nil {
		for _, d := range p.explainer.Denials() {
			p.denials.Add(d)
		}
	}
	p.explainGuards(messages)
	p.explainNetworkFiles(messages)
	p.explainGit(failed)
	p.explainScratch(messages)
	if failed {
		p.wants.explain(output, &p.denials)
	}
}

// explainScratch adds a denial if the command ran out of room in the in-memory directories. The
// kernel counts no such refusals. So the evidence is that they have become full, or else a
// complaint, since many programs delete what they could not finish.
func (p *process) explainScratch(messages string) {
	scratch := p.scratch
	if !scratch.Checked {
		return
	}
	complained := len(complaints(messages, syscall.ENOSPC)) > 0
	otherCause := func() bool {
		return strings.Contains(messages+strings.Join(p.Args, " "), "/dev/full") || p.s.files.HostIsShort()
	}
	// Directories that an earlier command filled are no reason for any failure that follows.
	if scratch.Full && !scratch.Already || complained && (scratch.Full || !otherCause()) {
		p.denials.Add(scratch.Denial)
	}
}

// addProbes lists the probes of a command that has failed. One that succeeded has done without
// them, so only explain mode lists those, and advises nothing.
func (p *process) addProbes(failed bool) {
	if !failed && !p.s.e.Spec.Explain {
		return
	}
	for _, d := range p.probes.List() {
		if !failed {
			d.Advice = spec.Advice{}
		}
		p.denials.Add(d)
	}
}

// namesProtections reports whether the sandbox has masks and guards that the explainer does not
// name already. It knows only the paths that are the same on the host.
func (s *session) namesProtections() bool {
	w := s.files.View.Workspace
	return s.e.inForce.Namespaces && (!s.e.Spec.Explain || w != nil && w.Path != w.Source)
}
