package spec

import (
	"errors"
	"testing"
)

func TestConflicts(t *testing.T) {
	cow, direct := &Workspace{Dir: "/w", CopyOnWrite: true}, &Workspace{Dir: "/w"}
	copied := &Workspace{Dir: "/w", CopyOnWrite: true, Copy: true}
	grant := func(access ...Access) (grants []Grant) {
		for _, a := range access {
			grants = append(grants, Grant{Path: "/w", Access: a})
		}
		return grants
	}
	bare := []Layer{Namespaces, Landlock, Seccomp}
	type check func(*Spec, Extras) error
	always, disabled, microVM := check((*Spec).Check), check((*Spec).CheckDisabled), check((*Spec).CheckMicroVM)
	withLandlock := func(s *Spec, x Extras) error { return s.CheckWithoutNamespaces(x, true) }
	seccompOnly := func(s *Spec, x Extras) error { return s.CheckWithoutNamespaces(x, false) }

	// Each row has a policy that conflicts, and the nearest one that does not.
	type policy struct {
		Spec
		Extras
	}
	for name, c := range map[string]struct {
		check     check
		bad, good policy
	}{
		"two kinds of access":   {always, policy{Spec: Spec{Grants: grant(ReadOnly, ReadWrite)}}, policy{Spec: Spec{Grants: grant(ReadOnly, ReadOnly)}}},
		"writing a dry run":     {always, policy{Spec: Spec{Workspace: cow, Grants: grant(ReadWrite)}}, policy{Spec: Spec{Workspace: direct, Grants: grant(ReadWrite)}}},
		"hidden and unmasked":   {always, policy{Spec{Grants: grant(Hidden)}, Extras{Unmasked: []string{"/w"}}}, policy{Spec{Grants: grant(ReadOnly)}, Extras{Unmasked: []string{"/w"}}}},
		"an optional overlay":   {always, policy{Spec: Spec{Optional: []Layer{Overlay}}}, policy{Spec: Spec{Optional: []Layer{Cgroup}}}},
		"bypassing the gateway": {always, policy{Spec{HostNetwork: true}, Extras{Egress: true}}, policy{Extras: Extras{Egress: true}}},
		"a disabled dry run":    {disabled, policy{Spec: Spec{Disabled: true, Workspace: cow}}, policy{Spec: Spec{Disabled: true, Workspace: direct}}},
		"disabled secrets":      {disabled, policy{Spec{Disabled: true}, Extras{Secrets: true}}, policy{Spec{Disabled: true}, Extras{Egress: true}}},
		"disabled, and no copy": {disabled, policy{Spec: Spec{Disabled: true, Workspace: cow}}, policy{Spec: Spec{Disabled: true, Workspace: copied}}},
		"a dry run unconfined":  {seccompOnly, policy{Spec: Spec{Workspace: cow}}, policy{Spec: Spec{Workspace: copied}}},
		"a user unmapped":       {withLandlock, policy{Spec: Spec{Workspace: cow, User: "0"}}, policy{Spec: Spec{Workspace: cow}}},
		"egress unfiltered":     {withLandlock, policy{Spec{Off: []Layer{Seccomp}}, Extras{Egress: true}}, policy{Extras: Extras{Egress: true}}},
		"read-only by nothing":  {seccompOnly, policy{Spec: Spec{Grants: grant(ReadOnly)}}, policy{Spec: Spec{Grants: grant(ReadWrite)}}},
		"a writable copy":       {microVM, policy{Spec: Spec{Grants: grant(ReadWrite)}}, policy{Spec: Spec{Grants: grant(ReadOnly)}}},
		"half of a bare guest":  {microVM, policy{Spec: Spec{Off: bare[:2]}}, policy{Spec: Spec{Off: bare}}},
		"a limit on guest root": {microVM, policy{Spec: Spec{Off: bare, DiskLimit: 1}}, policy{Spec: Spec{DiskLimit: 1}}},
		"a guest without eBPF":  {microVM, policy{Spec{Off: []Layer{EBPF}}, Extras{Egress: true}}, policy{Spec: Spec{Off: []Layer{EBPF}}}},
	} {
		if err := c.check(&c.bad.Spec, c.bad.Extras); !errors.Is(err, ErrConflict) {
			t.Errorf("%s: got %v, want a conflict", name, err)
		}
		if err := c.check(&c.good.Spec, c.good.Extras); err != nil {
			t.Errorf("%s: the policy without the conflict: %v", name, err)
		}
	}
}

func TestInLayerNamesALayerOnce(t *testing.T) {
	cause := errors.New("no disk")
	for _, err := range []error{cause, InLayer(MicroVM, cause), &UnsupportedError{Layer: MicroVM, Cause: cause}} {
		err = InLayer(MicroVM, err)
		if row := Lacking(MicroVM, err); err.Error() != "microvm: no disk" || !errors.Is(err, cause) || row.Cause != "no disk" {
			t.Errorf("got %q, and the row %+v", err, row)
		}
	}
	if err := InLayer(MicroVM, nil); err != nil {
		t.Errorf("nil became %v", err)
	}
}
