//go:build linux

package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

var (
	kernels = []string{"6.12", "6.1"}
	users   = []string{"root", "nobody"}
)

// e2e is the package that holds the library's black-box tests.
const e2e = "./internal/test/e2e"

// host is a kernel set-up that some tests need. They find its name in
// SANDBOX_LAB_HOST.
type host struct {
	cmdline string
	sysctls []string
	system  *system  // the guest's root file system, if not the usual one
	local   bool     // it runs on this machine, without a guest
	tools   []string // keys of providers

	pkg, tests string   // what runs there
	users      []string // as whom the matrix runs that
}

var hosts = map[string]host{
	"":            {},
	"no-userns":   {sysctls: []string{"user.max_user_namespaces=0"}, pkg: e2e, tests: "^TestHostWithoutUserNamespaces", users: users},
	"no-landlock": {cmdline: "lsm=lockdown,yama", pkg: e2e, tests: "^TestHostWithoutLandlock", users: []string{"nobody"}},
	"systemd":     {pkg: "./internal/layer/cgroup", tests: "^TestSystemd", users: []string{"root"}},

	"runc":       {local: true, tools: []string{"bin", "gocache", "runc"}, pkg: hostTests, tests: "^TestContainer"},
	"gvisor":     {local: true, tools: []string{"bin", "runsc"}, pkg: hostTests, tests: "^TestGVisor"},
	"docker":     {system: containerSystem, tools: []string{"bin", "gocache"}, pkg: hostTests, tests: "^TestContainer"},
	"kubernetes": {system: containerSystem, tools: []string{"bin", "containerd", "kubelet"}, pkg: hostTests, tests: "^TestPod"},
	"ubuntu":     {system: containerSystem, tools: []string{"bin"}, pkg: hostTests, tests: "^TestUbuntu"},
}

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
	someKernels := []string{c.kernel}
	if c.kernel == "all" {
		someKernels = kernels
	} else if _, err := pick("kernel", c.kernel, slices.Sorted(maps.Keys(kernelBuilds))); err != nil {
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

// rootless selects the tests whose system calls differ most between root and an
// ordinary user. The tests of images and copy-on-write are left out, because when
// root runs them they repeat themselves as nobody.
const rootless = "^Test(Containment|Limit|EachWall|NoPrivileges|Host|Landlock|Ordinary|Credentials|EgressNames|EverythingEnds)"

// quickSlow selects the tests that take an emulated processor longest, of those that depend
// little on the kernel or have a quicker relative.
const quickSlow = "^Test(CommandsCannotTell|Conformance|CopyOnWriteMatches|CopyOnWriteWithAnImage|DenialIsCharged|DiskLimit|" +
	"EgressBehind|EgressGitClone|EgressRealClients|FileCallsKeep|Git|Granted|HelperSurvives|ImageConfiguration|" +
	"ImageDiskLimit|ImageLayers|ImageSave|LikeDocker|LimitCancelled|LimitLeavesRoom|LivePolicy|ManyGrants|ManyLayers|" +
	"OpenAtCarriesOn|SavedImageShares|SearchForDescendants|ServerOfOneCommand|SessionsMatchTheModel|Settings|" +
	"TimeoutStops|WhatTheHostsGit|WorkspaceAndPatterns|Wrap)"

// A quick matrix runs each of root's other tests on only one kernel, and leaves out the
// directories that depend little on the kernel. The two boots take about equally long.
var (
	quickSkip = map[string]string{"6.12": "^Test[G-Z]", "6.1": "^Test[A-F]"}
	quickOmit = []string{
		"agenttools", "cmd", "dockerfile", "examples", "internal/agent", "internal/backend/microvm", "internal/layer/egress/gateway", "internal/sys/state",
		"internal/layer/rootfs/changes", "internal/layer/rootfs/diff3", "internal/layer/rootfs/gitdata", "internal/layer/rootfs/image",
		"internal/test/surface", "policy", "rootfs/oci",
	}
)

// matrix returns the boots of `make test-lab`: every test as root on each kernel,
// then the rootless tests as nobody, then the tests that need a special host.
func matrix(c config, quick bool) []config {
	c.short = true
	if len(c.packages) == 0 {
		c.packages = []string{"./..."}
	}
	boots := cross(c, kernels, []string{"root"})
	if quick {
		for i := range boots {
			boots[i].skip, boots[i].omit = quickSkip[boots[i].kernel]+"|"+quickSlow, quickOmit
		}
	}
	c.packages, c.run = []string{e2e}, rootless
	if quick {
		only := c
		only.skip = quickSlow
		boots = append(boots, cross(only, kernels[1:], []string{"nobody"})...)
	} else {
		boots = append(boots, cross(c, kernels, []string{"nobody"})...)
	}
	for _, c.host = range slices.Sorted(maps.Keys(hosts)) {
		if h := hosts[c.host]; len(h.users) > 0 {
			c.packages, c.run = []string{h.pkg}, h.tests
			boots = append(boots, cross(c, kernels[:1], h.users)...)
		}
	}
	return boots
}

var neverInGuest = []string{
	"cgroup-v1",
	"debian",                        // an image that is made on the host
	"go", "cargo", "rustc", "javac", // too slow under emulation
	"tmux", "vi",
}

// mayLack lists the needs, as internal/test/testenv names them, that a boot cannot
// meet. A skip for any other need fails. The list never holds "slow", so the lab
// runs the slow tests too.
func (c config) mayLack(root rootDisk) []string {
	list := slices.Concat(neverInGuest, root.missing, c.lacks)
	if c.host == "" {
		list = append(list, "lab-host")
	}
	if c.short {
		list = append(list, "time")
	}
	if c.user != "root" {
		list = append(list, "root", "ebpf", "userfaultfd")
	}
	if !c.kvm {
		list = append(list, "kvm", "firecracker", "jailer")
	}
	return list
}
