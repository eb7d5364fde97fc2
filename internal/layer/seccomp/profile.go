package seccomp

import (
	"errors"

	moby "github.com/moby/profiles/seccomp"

	"github.com/sandbox/sandbox/internal/spec"
)

// Docker returns Docker's default profile.
func Docker() spec.Profile { return spec.NewProfile(spec.ProfileData{Docker: true}) }

// resolve returns what a profile says about each system call of an architecture.
func resolve(p spec.ProfileData, a arch, ownNetwork bool) (pol *policy, err error) {
	switch {
	case p.Custom != nil:
		var custom *moby.Seccomp
		if custom, err = decode(p.Custom); err != nil {
			return nil, err
		}
		pol, err = dockerPolicy(custom, a)
	case p.Docker:
		pol, err = dockerPolicy(dockerDefault(), a)
	default:
		pol = defaultPolicy(a)
		if ownNetwork {
			pol.allowListingSockets()
		}
	}
	if err != nil {
		return nil, err
	}
	for _, c := range p.Changes {
		if err := pol.change(c); err != nil {
			return nil, err
		}
	}
	if nr, _ := a.number("execve"); len(pol.calls[nr].rules) == 0 && !pol.calls[nr].fallback.action.runs() {
		return nil, errors.New("the profile refuses execve, so no command could start")
	}
	return pol, nil
}
