package seccomp

import (
	"errors"
	"strings"

	moby "github.com/moby/profiles/seccomp"

	"github.com/sandbox/sandbox/internal/spec"
)

// Docker returns Docker's default profile.
func Docker() spec.Profile { return spec.NewProfile(spec.ProfileData{Docker: true}) }

// resolve returns what a profile says about each system call of an architecture.
func resolve(p spec.ProfileData, a arch, o Options) (pol *policy, err error) {
	switch {
	case p.Custom != nil:
		var custom *moby.Seccomp
		if custom, err = decode(p.Custom); err != nil {
			return nil, err
		}
		pol, err = dockerPolicy(custom, a, o.capabilities())
	case p.Docker:
		pol, err = dockerPolicy(dockerDefault(), a, o.capabilities())
	default:
		pol = defaultPolicy(a)
		if o.OwnNetwork {
			pol.allowListingSockets()
		}
		if o.DockerCompat {
			pol.allowDockerHabits()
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

// capabilities returns those by which the conditions of a profile in Docker's format are judged.
func (o Options) capabilities() []string {
	if !o.DockerCompat {
		return nil
	}
	return strings.Fields(`CAP_AUDIT_WRITE CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_FSETID CAP_KILL CAP_MKNOD
		CAP_NET_BIND_SERVICE CAP_NET_RAW CAP_SETFCAP CAP_SETGID CAP_SETPCAP CAP_SETUID CAP_SYS_CHROOT`)
}
