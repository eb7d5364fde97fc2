//go:build linux

package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The guest's root file system is copied from the host's installed packages: those
// named here, Debian's essential ones, and all their dependencies.
var (
	requiredPackages = []string{"kmod", "mount", "procps", "python3", "git", "curl", "uidmap"}
	// Each optional package lists its programs. If the host lacks the package, tests
	// that need those programs may skip.
	optionalPackages = map[string][]string{
		"bubblewrap":              {"bwrap"},
		"busybox-static":          {"busybox"},
		"ca-certificates":         nil,
		"cpio":                    {"cpio"},
		"dbus":                    nil,
		"dbus-user-session":       nil,
		"e2fsprogs":               {"mke2fs"},
		"gcc":                     {"gcc", "cc"},
		"iproute2":                {"ip"},
		"libc6-dev":               nil,
		"libpam-systemd":          nil,
		"make":                    {"make"},
		"mawk":                    nil,
		"netbase":                 nil,
		"nodejs":                  {"node", "npm"},
		"openjdk-17-jre-headless": {"java"},
		"openssh-client":          {"ssh", "ssh-keyscan"},
		"openssl":                 {"openssl"},
		"patch":                   {"patch"},
		"strace":                  {"strace"},
		"systemd":                 nil,
		"xz-utils":                {"xz"},
		"zstd":                    {"zstd"},
	}
)

type debianPackage struct {
	id        string // name:architecture
	version   string
	essential bool
	depends   string
}

// packageSet maps names, virtual ones too, to installed packages.
type packageSet map[string]debianPackage

func installedPackages(ctx context.Context) (packageSet, error) {
	table, err := tool(ctx, "", "dpkg-query", "-W", "-f",
		"${db:Status-Status}\t${Package}\t${Architecture}\t${Version}\t${Essential}\t${Provides}\t${Pre-Depends},${Depends}\n")
	return parsePackages(table), err
}

func parsePackages(table string) packageSet {
	set := packageSet{}
	for line := range strings.Lines(table) {
		f := strings.Split(line, "\t")
		if len(f) != 7 || f[0] != "installed" || (f[2] != "amd64" && f[2] != "all") {
			continue
		}
		p := debianPackage{id: f[1] + ":" + f[2], version: f[3], essential: f[4] == "yes", depends: f[6]}
		set[f[1]] = p
		for virtual := range strings.SplitSeq(f[5], ",") {
			if name := bareName(virtual); name != "" && set[name].id == "" {
				set[name] = p
			}
		}
	}
	return set
}

// bareName cuts the architecture and version from "python3:any (>= 3.11)".
func bareName(relation string) string {
	name := strings.TrimSpace(relation)
	if i := strings.IndexAny(name, " :("); i >= 0 {
		return name[:i]
	}
	return name
}

// forGuest returns the guest's packages by id, and the programs that it lacks.
func (s packageSet) forGuest() (chosen map[string]debianPackage, missing []string, err error) {
	absent := slices.DeleteFunc(slices.Clone(requiredPackages), func(name string) bool { return s[name].id != "" })
	if len(absent) > 0 {
		return nil, nil, fmt.Errorf("the guest is made of this host's amd64 packages: apt-get install %s", strings.Join(absent, " "))
	}
	chosen = map[string]debianPackage{}
	for name, p := range s {
		if p.essential || slices.Contains(requiredPackages, name) {
			s.add(chosen, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(optionalPackages)) {
		if !s.add(chosen, name) {
			missing = append(missing, optionalPackages[name]...)
		}
	}
	return chosen, missing, nil
}

// add puts a package and its dependencies in chosen. It reports whether the package
// is installed.
func (s packageSet) add(chosen map[string]debianPackage, name string) bool {
	p, installed := s[name]
	if _, done := chosen[p.id]; done || !installed {
		return installed
	}
	chosen[p.id] = p
	for dependency := range strings.SplitSeq(p.depends, ",") {
		for choice := range strings.SplitSeq(dependency, "|") {
			if s.add(chosen, bareName(choice)) {
				break
			}
		}
	}
	return true
}
