//go:build linux

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// hostTests is the package that tests containers and other restricted hosts.
const hostTests = "./internal/test/hosts"

// onArm64 selects the tests that depend most on the architecture: system call numbers,
// the helper's assembly, and the supervisor's reading of a command's memory.
const onArm64 = "^Test(EachWallHoldsAlone|NoPrivileges|SeccompNamesARefusalAndItsRemedyWorks|CopyOnWriteReviewThenApply)$"

// onLargePages adds tests that depend on the size of a page, and those of the socket
// broker and of terminals, which decode the kernel's structures. They take too long for CI.
const onLargePages = onArm64 + "|^Test(Containment|LimitMemory|RenameDirectory|" +
	"LocalSocketsBehaveAsOutside|DatagramsBehaveAsOutside|HostScratchLetsCommandsMakeTerminals)$"

// userHosts lists the runs of `make test-hosts`, with the longest first.
var userHosts = []struct {
	name string
	config
}{
	{"docker", config{host: "docker"}},
	{"arm64-16k", config{kernel: "6.12-arm64-16k", user: "nobody", packages: []string{e2e}, run: onLargePages}},
	{"kubernetes", config{host: "kubernetes"}},
	{"arm64", config{kernel: "6.1-arm64", packages: []string{e2e}, run: onArm64}},
	{"ubuntu", config{host: "ubuntu"}},
	{"runc", config{host: "runc"}},
	{"gvisor", config{host: "gvisor"}},
}

// chooseHosts returns the runs that a comma-separated list names. They take their other
// settings from the flags.
func chooseHosts(flags config, list string) ([]config, error) {
	var known []string
	for _, h := range userHosts {
		known = append(known, h.name)
	}
	names := strings.Split(list, ",")
	if list == "all" {
		names = known
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("-hosts %q: want all, or some of %s", name, strings.Join(known, ", "))
		}
	}
	var runs []config
	for _, h := range userHosts {
		if !slices.Contains(names, h.name) {
			continue
		}
		c := flags
		c.host, c.short = h.host, true
		c.kernel, c.user = cmp.Or(h.kernel, kernels[0]), cmp.Or(h.user, "root")
		c.packages, c.run = h.packages, cmp.Or(flags.run, h.run, hosts[h.host].tests)
		if h.host != "" {
			c.packages = []string{hosts[h.host].pkg}
		}
		runs = append(runs, c)
	}
	return runs, nil
}
