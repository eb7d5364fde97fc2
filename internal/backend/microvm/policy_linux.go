package microvm

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/backend/microvm/copyin"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

const trustDir = "/.sandbox/trust"

// Policy is a spec as it applies in a microVM.
type Policy struct {
	spec spec.Spec
	view *view.Policy
	// secrets keeps them out of the environment, even with no network. It may be nil.
	secrets *gateway.Gateway
}

// NewPolicy rejects what a microVM cannot give.
func NewPolicy(s spec.Spec, local view.Local) (*Policy, error) {
	if err := checkSpec(&s); err != nil {
		return nil, err
	}
	if len(local.Unmasked) > 0 {
		return nil, spec.Conflict("a microVM's guest applies the default masks itself, so WithUnmasked cannot work; WithReadOnly shows such a file")
	}
	if s.Workspace != nil {
		w := *s.Workspace
		if s.Workspace = &w; !w.InImage {
			w.CopyOnWrite, w.At = true, cmp.Or(w.At, view.DefaultWorkspace)
		}
	}
	s.Toolchains, s.Limits.Parent = false, ""
	// Without namespaces the guest would have no image.
	s.Optional = slices.DeleteFunc(slices.Clone(s.Optional), func(l spec.Layer) bool { return l == spec.Namespaces })
	p := &Policy{spec: s}
	p.view = view.New(view.Config{Spec: &p.spec, Local: local, Mounts: true, Overlays: true, Copied: true})
	_, _, err := p.look()
	return p, err
}

func checkSpec(s *spec.Spec) error {
	const ring = "in a microVM, namespaces can be switched off only with Landlock and seccomp, which makes commands the guest's root"
	switch bare := proto.Bare(s); {
	case slices.ContainsFunc(s.Grants, func(g spec.Grant) bool { return g.Access == spec.ReadWrite }):
		return spec.Conflict("a microVM shares no files, so WithReadWrite cannot work; use a workspace and apply its Changes")
	case s.HostNetwork:
		return spec.Conflict("a microVM cannot use the host's network; give it an egress policy")
	case !s.On(spec.Overlay):
		return spec.Conflict("a microVM's root needs the overlay layer")
	case bare && (s.On(spec.Landlock) || s.On(spec.Seccomp)):
		return spec.Conflict(ring)
	case bare && (s.User != "" || s.DiskLimit > 0 || s.Limits != cgroup.Limits{Parent: s.Limits.Parent}):
		return spec.Conflict("WithUser, WithDiskLimit and WithCgroup cannot bind the guest's root; keep namespaces on")
	}
	return nil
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
			if _, inside := pathname.Cut(n.Source, own); inside {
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

// linksTo lists the links on the way to name.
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
		if links, rest = append(links, next), append(strings.Split(target, "/"), rest...); path.IsAbs(target) {
			at = "/"
		}
	}
	return links
}

// setup is what the guest is told, for a spec that may differ from the policy's
// in its paths.
func (m *Machine) setup(s spec.Spec) (*proto.Setup, error) {
	profile, err := s.Seccomp.MarshalJSON()
	if err != nil {
		return nil, fmt.Errorf("seccomp: %w", err)
	}
	resolver := "127.0.0.1" // where nothing listens, so a lookup fails at once
	if m.network != nil {
		resolver = gateway.DNSAddr.String()
	}
	files := map[string][]byte{"/etc/resolv.conf": []byte("nameserver " + resolver + "\n")}
	return &proto.Setup{Spec: s, Seccomp: profile, Image: m.template.config, Files: files}, nil
}
