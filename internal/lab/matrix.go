//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
)

var (
	kernels = []string{"6.12", "6.1"}
	users   = []string{"root", "nobody"}
)

// expand returns a boot for each kernel and user that c names.
func expand(c config) ([]config, error) {
	pick := func(flag, value string, all []string) ([]string, error) {
		if value == "all" {
			return all, nil
		}
		if !slices.Contains(all, value) {
			return nil, fmt.Errorf("-%s %q: want %s or all", flag, value, strings.Join(all, ", "))
		}
		return []string{value}, nil
	}
	someKernels, err := pick("kernel", c.kernel, kernels)
	if err != nil {
		return nil, err
	}
	someUsers, err := pick("user", c.user, users)
	if err != nil {
		return nil, err
	}
	return cross(c, someKernels, someUsers), nil
}

func cross(c config, kernels, users []string) []config {
	var boots []config
	for _, c.kernel = range kernels {
		for _, c.user = range users {
			boots = append(boots, c)
		}
	}
	return boots
}

// matrix is the whole suite on each kernel as each user, then the tests of
// hosts_linux_test.go on hosts that lack something.
func matrix(c config) []config {
	c.short = true
	if len(c.packages) == 0 {
		c.packages = []string{"./..."}
	}
	return cross(c, kernels, users)
}

// lacks lists the needs, as internal/testenv names them, that a boot cannot
// meet. Any other skip fails.
func (c config) mayLack(root rootDisk) []string {
	// Compilers take minutes under emulation, so the guest has only gcc.
	list := slices.Concat([]string{"go", "cargo", "rustc", "javac"}, root.missing, c.lacks)
	if c.short {
		list = append(list, "time")
	}
	if c.user != "root" {
		list = append(list, "root")
	}
	if !c.kvm {
		list = append(list, "kvm", "firecracker", "jailer")
	}
	return list
}
