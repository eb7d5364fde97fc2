package spec

import (
	"bytes"
	"encoding/json"
	"slices"
)

// Profile says which system calls a command may make. The zero value is the
// default allowlist. Its methods return a new Profile.
//
// The public seccomp.Profile is defined as this type, so an exported field here
// would become part of the API.
type Profile struct {
	data ProfileData
}

// ProfileData is what the seccomp layer compiles. Its JSON is how a profile
// travels to a microVM's guest, and is not Docker's format.
type ProfileData struct {
	// Docker selects Docker's default profile.
	Docker bool `json:"docker,omitempty"`
	// Custom is a profile in Docker's JSON format.
	Custom json.RawMessage `json:"custom,omitempty"`
	// Changes apply in order, on top of the profile.
	Changes []SyscallChange `json:"changes,omitempty"`
	// Libseccomp selects libseccomp in place of the built-in compiler.
	Libseccomp bool `json:"libseccomp,omitempty"`
}

// SyscallChange overrides all that a profile says about one system call.
type SyscallChange struct {
	Name  string `json:"name"`
	Allow bool   `json:"allow"`
}

// Nesting is the name that allows every call for making namespaces and mounting in them.
const Nesting = "@nesting"

// Nests reports whether the profile allows Nesting.
func (p Profile) Nests() bool { return slices.Contains(p.data.Changes, SyscallChange{Nesting, true}) }

// IsDefault reports whether the profile is the default allowlist, unchanged.
func (p Profile) IsDefault() bool {
	return !p.data.Docker && p.data.Custom == nil && len(p.data.Changes) == 0
}

// NewProfile returns the profile that data describes.
func NewProfile(data ProfileData) Profile { return Profile{data} }

// Data returns the profile's contents, which the caller must not modify.
func (p Profile) Data() ProfileData { return p.data }

// Allow returns p with the named calls allowed, whatever their arguments.
func (p Profile) Allow(names ...string) Profile { return p.with(names, true) }

// Deny returns p with the named calls refused.
func (p Profile) Deny(names ...string) Profile { return p.with(names, false) }

func (p Profile) with(names []string, allow bool) Profile {
	p.data.Changes = slices.Clip(p.data.Changes)
	for _, name := range names {
		p.data.Changes = append(p.data.Changes, SyscallChange{name, allow})
	}
	return p
}

// WithLibseccomp returns p, to be compiled by libseccomp.
func (p Profile) WithLibseccomp() Profile {
	p.data.Libseccomp = true
	return p
}

// String describes the profile in a few words, for reports.
func (p Profile) String() string {
	s := "default allowlist"
	switch {
	case p.data.Custom != nil:
		s = "custom profile"
	case p.data.Docker:
		s = "Docker's default profile"
	}
	for _, c := range p.data.Changes {
		if c.Allow {
			s += " +" + c.Name
		} else {
			s += " -" + c.Name
		}
	}
	if p.data.Libseccomp {
		s += ", compiled by libseccomp"
	}
	return s
}

// MarshalJSON encodes the profile's data.
func (p Profile) MarshalJSON() ([]byte, error) { return json.Marshal(p.data) }

// UnmarshalJSON refuses an unknown key, since skipping it could weaken the filter.
func (p *Profile) UnmarshalJSON(text []byte) error {
	var data ProfileData
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&data); err != nil {
		return err
	}
	p.data = data
	return nil
}
