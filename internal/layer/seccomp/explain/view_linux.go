package explain

import (
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
)

// ForView returns an Explainer for a sandbox whose commands see seen. open reports
// whether a path is writable although the view does not show it, which can be so
// only in a sandbox without mounts. home is where they see their home directory.
func ForView(policy *view.Policy, seen *view.View, home string, open func(path string) bool) *Explainer {
	p := Policy{Home: policy.CallerHome(), Masked: seen.MaskedByDefault, Hides: seen.Hides}
	if policy.Home != "" { // an image has its own
		p.PrivateHome = home
	}
	p.Access = func(path string) Access {
		if open(path) {
			return ReadWrite
		}
		return accessIn(policy, seen, path)
	}
	if w := seen.Workspace; w != nil && !w.FromImage {
		p.Workspace, p.CopyOnWrite = w.Source, w.Kind == view.Overlay
		if w.Path != w.Source {
			p.MovedTo = w.Path
		}
	}
	return New(p)
}

// accessIn says what a view makes of a path that a command asked for.
func accessIn(policy *view.Policy, seen *view.View, path string) Access {
	n := seen.Cover(path)
	switch {
	case n != nil && n.Credential && n.Kind == view.Empty:
		return Credential
	case n != nil && n.Kind == view.Empty:
		return Hidden
	case n != nil && (n.Writable || n.InMount || n.Size > 0): // no grant of the same path would open a mount
		return ReadWrite
	case n != nil && n.Kind != view.Private && n.Kind != view.Dir:
		return ReadOnly
	case policy.Image != "":
		return ReadWrite
	case policy.IsCredential(path):
		return Credential
	case n != nil:
		return Private
	}
	return Withheld
}
