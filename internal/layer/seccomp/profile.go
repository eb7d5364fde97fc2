package seccomp

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	moby "github.com/moby/profiles/seccomp"
)

// Profile says which system calls a command may make. The zero value is the
// default allowlist. Profiles are immutable.
type Profile struct {
	docker     bool
	custom     *moby.Seccomp // checked by Parse
	changes    []change
	libseccomp bool
}

// change overrides all that a profile says about one call.
type change struct {
	Name  string `json:"name"`
	Allow bool   `json:"allow"`
}

// Docker returns Docker's default profile.
func Docker() Profile { return Profile{docker: true} }

// Allow returns p with the named calls allowed, whatever their arguments.
func (p Profile) Allow(names ...string) Profile { return p.with(names, true) }

// Deny returns p with the named calls refused.
func (p Profile) Deny(names ...string) Profile { return p.with(names, false) }

func (p Profile) with(names []string, allow bool) Profile {
	p.changes = slices.Clip(p.changes)
	for _, name := range names {
		p.changes = append(p.changes, change{name, allow})
	}
	return p
}

// WithLibseccomp returns p, to be compiled by libseccomp.
func (p Profile) WithLibseccomp() Profile {
	p.libseccomp = true
	return p
}

// String describes the profile in a few words, for reports.
func (p Profile) String() string {
	s := "default allowlist"
	switch {
	case p.custom != nil:
		s = "custom profile"
	case p.docker:
		s = "Docker's default profile"
	}
	for _, c := range p.changes {
		if c.Allow {
			s += " +" + c.Name
		} else {
			s += " -" + c.Name
		}
	}
	if p.libseccomp {
		s += ", compiled by libseccomp"
	}
	return s
}

func (p Profile) resolve(a arch) (pol *policy, err error) {
	switch {
	case p.custom != nil:
		pol, err = dockerPolicy(p.custom, a)
	case p.docker:
		pol, err = dockerPolicy(dockerDefault(), a)
	default:
		pol = defaultPolicy(a)
	}
	if err != nil {
		return nil, err
	}
	for _, c := range p.changes {
		if !known(c.Name) {
			return nil, fmt.Errorf("unknown system call %q", c.Name)
		}
		v := refused()
		switch {
		case c.Allow:
			v = allowed()
		case c.Name == "clone3": // with any other errno, glibc starts no threads
			v = absent()
		}
		pol.set(c.Name, call{rest: v})
	}
	if nr, _ := a.number("execve"); len(pol.calls[nr].rules) == 0 && !pol.calls[nr].rest.action.runs() {
		return nil, errors.New("the profile refuses execve, so no command could start")
	}
	return pol, nil
}

// wireProfile is how a Profile travels to a guest.
type wireProfile struct {
	Docker     bool            `json:"docker,omitempty"`
	Custom     json.RawMessage `json:"custom,omitempty"`
	Changes    []change        `json:"changes,omitempty"`
	Libseccomp bool            `json:"libseccomp,omitempty"`
}

// MarshalJSON encodes p for UnmarshalJSON. This is not Docker's format.
func (p Profile) MarshalJSON() (data []byte, err error) {
	w := wireProfile{Docker: p.docker, Changes: p.changes, Libseccomp: p.libseccomp}
	if p.custom != nil {
		if w.Custom, err = json.Marshal(p.custom); err != nil {
			return nil, err
		}
	}
	return json.Marshal(w)
}

// UnmarshalJSON decodes what MarshalJSON wrote.
func (p *Profile) UnmarshalJSON(data []byte) (err error) {
	var w wireProfile
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&w); err != nil {
		return err
	}
	q := Profile{docker: w.Docker, changes: w.Changes, libseccomp: w.Libseccomp}
	if w.Custom != nil {
		if q.custom, err = decode(w.Custom); err != nil {
			return err
		}
	}
	*p = q
	return nil
}
