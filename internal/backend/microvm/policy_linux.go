package microvm

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm/copyin"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Policy is a spec as it applies in a microVM.
type Policy struct {
	spec   spec.Spec
	extras spec.Extras
	view   *view.Policy
	dir    string // as in backend.Request
	watch  backend.Watch
}

// NewPolicy rejects what a microVM cannot give.
func NewPolicy(c backend.Config) (*Policy, error) {
	s := c.Spec
	s.Toolchains, s.Limits.Parent = false, ""
	// Without namespaces the guest would have no image.
	s.Optional = slices.DeleteFunc(slices.Clone(s.Optional), func(l spec.Layer) bool { return l == spec.Namespaces })
	base := &Policy{spec: s, extras: c.Extras(), view: view.New(view.Config{Spec: &s, Local: c.Local, Mounts: true, Overlays: true, ForGuest: true})}
	p, err := base.with(backend.RequestFor(&s, false))
	if err != nil {
		return nil, err
	}
	_, _, err = p.look()
	return p, err
}

// with returns the policy with a request's paths and variables.
func (p *Policy) with(r backend.Request) (*Policy, error) {
	s := r.Into(p.spec)
	if err := s.CheckMicroVM(p.extras); err != nil {
		return nil, err
	}
	if w := s.Workspace; w != nil && !w.InImage {
		// The guest works on a copy, so the workspace is always copy-on-write.
		copied := *w
		copied.CopyOnWrite, copied.At = true, cmp.Or(w.At, view.DefaultWorkspace)
		s.Workspace = &copied
	}
	return &Policy{spec: *s, extras: p.extras, view: p.view.For(s), dir: r.Dir, watch: r.Watch}, nil
}

// look decides what is copied, by the same rules that decide what a sandbox on
// the host would show.
func (p *Policy) look() (*view.View, copyin.Plan, error) {
	plan := copyin.Plan{Replaced: map[string][]byte{}, Limit: diskForGrants}
	seen, err := p.view.Look()
	if err != nil {
		return nil, plan, err
	}
	for _, n := range seen.Nodes {
		if n.Kind != view.Bind && n.Kind != view.Overlay {
			continue
		}
		for _, own := range []string{"/dev", "/proc", "/sys", proto.OwnDir} {
			if pathname.Within(n.Source, own) {
				return nil, plan, spec.Conflict(fmt.Sprintf("%s cannot be copied into a microVM, which has its own %s", n.Source, own))
			}
		}
		plan.Grants = append(plan.Grants, n.Source)
	}
	for _, n := range seen.Masked {
		if n.Kind == view.File {
			plan.Replaced[n.Source] = n.Content
		} else {
			plan.Hidden = append(plan.Hidden, n.Source)
		}
	}
	for _, g := range p.spec.Grants {
		if g.Access != spec.Hidden {
			plan.Links = append(plan.Links, linksTo(g.Path)...)
		}
	}
	if w := p.spec.Workspace; w != nil && !w.InImage {
		plan.Links = append(plan.Links, linksTo(w.Dir)...)
	}
	return seen, plan, nil
}

// guestGrants returns the grants that bring a guest to the host's view. A guest
// knows neither patterns nor the caller's home, and masks each .env file that is
// not granted by its own path.
func (p *Policy) guestGrants(seen *view.View, plan copyin.Plan) []spec.Grant {
	grants := slices.Clone(p.spec.Grants)
	for _, name := range plan.Hidden {
		grants = append(grants, spec.Grant{Path: name, Access: spec.Hidden})
	}
	for _, name := range seen.Tracked {
		grants = append(grants, spec.Grant{Path: name, Access: spec.ReadOnly})
	}
	return grants
}

// linksTo lists the symlinks on the way to name.
func linksTo(name string) (links []string) {
	const kernelLimit = 40
	at := "/"
	for rest := strings.Split(name, "/"); len(rest) > 0 && len(links) <= kernelLimit; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		links = append(links, next)
		rest = append(strings.Split(target, "/"), rest...)
		if path.IsAbs(target) {
			at = "/"
		}
	}
	return links
}

// setup is what the guest is told, for a spec that may differ from the policy's
// in its paths.
func (m *Machine) setup(s spec.Spec) (*proto.Setup, error) {
	laterNames := seccomp.HasLaterNames(s.Seccomp)
	profile, err := s.Seccomp.MarshalJSON()
	if err != nil {
		return nil, fmt.Errorf("seccomp: %w", err)
	}
	resolver := "127.0.0.1" // where nothing listens, so a lookup fails at once
	if m.network != nil {
		resolver = m.launcher.config.Egress.Address().Addr().String()
	}
	files := map[string][]byte{"/etc/resolv.conf": []byte("nameserver " + resolver + "\n")}
	return &proto.Setup{Spec: s, Seccomp: profile, LaterNames: laterNames, Image: m.template.config, Files: files}, nil
}
