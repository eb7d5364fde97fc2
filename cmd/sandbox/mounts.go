package main

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/policy"
)

// mountFlag adds a mount to one of the two lists in files. It replaces any at the same target.
func mountFlag[M policy.Mount | policy.Tmpfs](files *policy.Files, list *[]M, parse func(string) (M, string, error)) func(string) error {
	return func(s string) error {
		m, target, err := parse(s)
		if err != nil {
			return err
		}
		same := func(other string) bool { return path.Clean(other) == path.Clean(target) }
		files.Mounts = slices.DeleteFunc(files.Mounts, func(old policy.Mount) bool { return same(old.Target) })
		files.Tmpfs = slices.DeleteFunc(files.Tmpfs, func(old policy.Tmpfs) bool { return same(old.Target) })
		*list = append(*list, m)
		return nil
	}
}

// parseMount reads SOURCE:TARGET[:ro]. The source may have colons of its own, and the target not.
func parseMount(s string) (m policy.Mount, target string, err error) {
	rest, readOnly := strings.CutSuffix(s, ":ro")
	if !readOnly {
		rest = strings.TrimSuffix(s, ":rw")
	}
	i := strings.LastIndexByte(rest, ':')
	if i <= 0 || !path.IsAbs(rest[i+1:]) {
		return m, "", fmt.Errorf("%.200q is not SOURCE:TARGET or SOURCE:TARGET:ro, with an absolute TARGET", s)
	}
	return policy.Mount{Source: rest[:i], Target: rest[i+1:], ReadOnly: readOnly}, rest[i+1:], nil
}

// parseTmpfs reads TARGET:SIZE, or Docker's TARGET:size=SIZE.
func parseTmpfs(s string) (m policy.Tmpfs, target string, err error) {
	i := strings.LastIndexByte(s, ':')
	if i <= 0 || m.Size.UnmarshalText([]byte(strings.TrimPrefix(s[i+1:], "size="))) != nil || m.Size == 0 {
		return m, "", fmt.Errorf("%.200q is not TARGET:SIZE, such as /cache:64M", s)
	}
	m.Target = s[:i]
	return m, m.Target, nil
}

// mounted lists the sources of the mounts that are read-only, or of the others.
func mounted(p *policy.Policy, readOnly bool) (sources []string) {
	for _, m := range p.Files.Mounts {
		if m.ReadOnly == readOnly {
			sources = append(sources, m.Source)
		}
	}
	return sources
}
