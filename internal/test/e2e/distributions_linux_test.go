package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	landlocklayer "github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/policy"
)

func TestLandlockABI1IsLeftOutWithNamespaces(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	newSandbox(t)
	defer func(real func() (int, error)) { landlocklayer.ABI = real }(landlocklayer.ABI)
	landlocklayer.ABI = func() (int, error) { return 1, nil }
	fromFile, err := new(policy.Policy).Options(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		opts     []sandbox.Option
		enforced bool
	}{
		"default":       {nil, false},
		"optional":      {[]sandbox.Option{sandbox.Optional(sandbox.Landlock)}, false},
		"a policy file": {fromFile, false},
		"named":         {[]sandbox.Option{sandbox.WithLandlock()}, true},
		"no namespaces": {[]sandbox.Option{sandbox.Without(sandbox.Namespaces)}, true},
	} {
		t.Run(name, func(t *testing.T) {
			sb := newSandbox(t, append(c.opts, sandbox.WithWorkspace(makeTree(t, map[string]string{"x/f": "", "y/": ""})))...)
			res, row := runScript(t, sb, `ln x/f y/f`), sb.Report().Layer(sandbox.Landlock)
			if refused := res.ExitCode != 0; refused != c.enforced || row.Enforced != c.enforced || slices.Contains(res.Layers, sandbox.Landlock) != c.enforced {
				t.Errorf("exit %d with the layers %v, and the row %+v", res.ExitCode, res.Layers, row)
			}
			if !strings.Contains(row.How, "ABI 1") || hasGap(sb, sandbox.Landlock, "EXDEV") != c.enforced {
				t.Errorf("the row does not explain: %+v", row)
			}
			wantStillConfined(t, sb)
		})
	}
}

// /usr/src stands in for the store.
func TestProfilesInAStoreStayOnPath(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	host := ownHost{script: `
		mount -t tmpfs -o mode=755 tmpfs /usr/src; cd /usr/src
		for name in system user; do mkdir -p $name/bin; printf '#!/bin/sh\necho %s\n' $name >$name/bin/of-$name; chmod 755 $name/bin/*; done
		mkdir generation; ln -s /usr/src/system generation/sw
		ln -s /usr/src/generation /run/booted; ln -s booted /run/current-system
		mkdir /run/home /run/profiles; ln -s /usr/src/user /run/profiles/1; ln -s /run/profiles/1 /run/home/.profile
	`}
	onOwnHost(t, host, func(t *testing.T) {
		t.Setenv("PATH", "/run/home/.profile/bin:/run/current-system/sw/bin:/run/home:/bin")
		eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
			wantOutput(t, newSandbox(t, opts...), "user\nsystem\nsystem", `of-user && of-system && /run/current-system/sw/bin/of-system`)
		})
		wantOutput(t, newSandbox(t), "/usr/src/user/bin:/run/current-system/sw/bin:/bin", `echo "$PATH"`)
		wantRefused(t, newSandbox(t), `ls /run/home`)
	})
}

func TestNamesResolveWithoutTheHostsFiles(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	for name, script := range map[string]string{
		"missing":  `rm -f /etc/resolv.conf /etc/hosts`,
		"dangling": `ln -sf /run/gone /etc/resolv.conf; ln -sf gone /etc/hosts`,
	} {
		t.Run(name, func(t *testing.T) {
			onOwnHost(t, ownHost{script: "copy_etc; layer " + inImage + ";" + script}, func(t *testing.T) {
				policy := sandbox.WithEgressPolicy(egressWorld(t).Policy("ok.test"))
				for _, dir := range []string{t.TempDir(), imageWorkspace(t, "0:0")} {
					sb := newSandbox(t, policy, sandbox.WithWorkspace(dir))
					output(t, sb, `getent ahostsv4 ok.test | grep '^198\.1[89]\.' && getent hosts sandbox && cat /etc/nsswitch.conf`)
					wantRefused(t, sb, `touch /etc/new || cat /etc/shadow`)
				}
				if _, err := os.Stat("/etc/resolv.conf"); err == nil {
					t.Error("the host has the file now")
				}
			})
		})
	}
}

func TestProcWithOtherAtimeFlags(t *testing.T) {
	for _, flags := range []string{"noatime", "strictatime", "relatime,nodiratime"} {
		t.Run(flags, func(t *testing.T) {
			onOwnHost(t, ownHost{script: "mount -o remount,bind," + flags + " /proc"}, func(t *testing.T) {
				output(t, newSandbox(t), `cat /proc/self/status`)
			})
		})
	}
}
