package native

import (
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/seccomp/explain"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

func (s *session) newExplainer() *explain.Explainer {
	policy := explain.Policy{Home: s.e.view.CallerHome(), Access: s.access, Masked: s.view.MaskedByDefault, Hides: s.view.Hides}
	if w := s.view.Workspace; w != nil && !w.FromImage {
		policy.Workspace, policy.CopyOnWrite = w.Source, w.Kind == view.Overlay
		if w.Path != w.Source {
			policy.MovedTo = w.Path
		}
	}
	return explain.New(policy)
}

// access says what the policy makes of a path that a command asked for.
func (s *session) access(path string) explain.Access {
	n := s.view.Cover(path)
	_, own := pathname.Cut(path, s.state)
	switch {
	case !s.e.namespaces && (own || s.e.ruleset == nil):
		return explain.ReadWrite
	case n != nil && n.Credential && n.Kind == view.Empty:
		return explain.Credential
	case n != nil && n.Kind == view.Empty:
		return explain.Hidden
	case n != nil && n.Writable:
		return explain.ReadWrite
	case n != nil && n.Kind != view.Private && n.Kind != view.Folder:
		return explain.ReadOnly
	case s.e.lease != nil:
		return explain.ReadWrite
	case s.e.view.IsCredential(path):
		return explain.Credential
	case n != nil:
		return explain.Private
	}
	return explain.Withheld
}
