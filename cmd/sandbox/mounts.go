package main

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/policy"
)

// mountFlag adds a mount, which replaces an earlier one at the same target.
func mountFlag(list *[]policy.Mount, parse func(string) (policy.Mount, error)) func(string) error {
	return func(s string) error {
		m, err := parse(s)
		if err != nil {
			return err
		}
		*list = append(slices.DeleteFunc(*list, func(old policy.Mount) bool { return path.Clean(old.Target) == path.Clean(m.Target) }), m)
		return nil
	}
}

// parseMount reads SOURCE:TARGET[:ro]. The source may have colons of its own, and the target not.
func parseMount(s string) (m policy.Mount, err error) {
	rest, readOnly := strings.CutSuffix(s, ":ro")
	if !readOnly {
		rest = strings.TrimSuffix(s, ":rw")
	}
	i := strings.LastIndexByte(rest, ':')
	if i <= 0 || !path.IsAbs(rest[i+1:]) {
		return m, fmt.Errorf("%.200q is not SOURCE:TARGET or SOURCE:TARGET:ro, with an absolute TARGET", s)
	}
	return policy.Mount{Source: rest[:i], Target: rest[i+1:], ReadOnly: readOnly}, nil
}

// parseTmpfs reads TARGET:SIZE, or Docker's TARGET:size=SIZE.
func parseTmpfs(s string) (m policy.Mount, err error) {
	i := strings.LastIndexByte(s, ':')
	if i <= 0 || m.Tmpfs.UnmarshalText([]byte(strings.TrimPrefix(s[i+1:], "size="))) != nil || m.Tmpfs == 0 {
		return m, fmt.Errorf("%.200q is not TARGET:SIZE, such as /cache:64M", s)
	}
	m.Target = s[:i]
	return m, nil
}

// mounted lists the sources of the mounts that are read-only, or of the others.
func mounted(p *policy.Policy, readOnly bool) (sources []string) {
	for _, m := range p.Files.Mounts {
		if m.Source != "" && m.ReadOnly == readOnly {
			sources = append(sources, m.Source)
		}
	}
	return sources
}
